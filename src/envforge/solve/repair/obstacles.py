"""Why a package cannot be had in any version, as far as the sources' listings show."""

from envforge.build.recipe import in_range
from envforge.matrix.judge import Judge
from envforge.model.framework import TORCH, frameworks
from envforge.model.package import Package
from envforge.model.request import CondaRequirement
from envforge.model.roles import listed
from envforge.solve import pins
from envforge.solve.clash import describe_unmet, unmet_depends, what_exists
from envforge.solve.gate import known_fault
from envforge.solve.nearest import fit_versions
from envforge.solve.repair.translate import has_cuda_tag
from envforge.solve.workspace import Workspace

_TORCHES = (
    Package(manager="conda", name="pytorch", version=""),
    Package(manager="pip", name="torch", version=""),
)


def why_hopeless(workspace: Workspace, spec: pins.Spec, judge: Judge) -> str | None:
    """None where only a solve can tell."""
    if getattr(spec, "url", None):
        return None
    if isinstance(spec, CondaRequirement):
        reason = _conda_fault(workspace, spec, judge)
    elif has_cuda_tag(spec) and not any(
        pins.allows(spec, build.version) for build in workspace.indexes.builds(spec.name or "")
    ):
        return "the pip indexes lack this CUDA build, and one without the tag may be for the CPU"
    else:
        reason = None if ";" in spec.text else _pip_fault(workspace, spec.name or "", judge)
    recipe = workspace.building.recipes.find(spec.name or "")
    if not (reason and recipe) or workspace.building.forbidden:
        return reason
    ranges = {recipe.torch_range(source.version) for source in recipe.sources}
    if not (ranges and recipe.needs_torch):
        return None
    torches = (v for torch in _TORCHES for v in fit_versions(workspace, judge, torch))
    if any(in_range(version, allowed) for version in torches for allowed in ranges):
        return None
    reason += f", and its recipe needs torch{' or '.join(sorted(ranges))}, none of which runs there"
    is_pyg = recipe.name in listed().pyg_extensions and not workspace.sources.uses_pyg_index
    return reason + " (--torch-index adds PyG's wheels)" * is_pyg


def _pip_fault(workspace: Workspace, name: str, judge: Judge) -> str | None:
    sources = workspace.sources
    if (sources.uses_pyg_index and name in listed().pyg_extensions) or (
        sources.uses_torch_index and name in frameworks()[TORCH].family
    ):
        return None
    if not (builds := workspace.indexes.builds(name)):
        return "not in the pip indexes"
    faults = [judge.screen(build) for build in builds]
    return f"no build runs on the target ({faults[-1]})" if all(faults) else None


def _conda_fault(workspace: Workspace, spec: CondaRequirement, judge: Judge) -> str | None:
    channels = workspace.channels(judge.target.platform)
    if not (builds := channels.builds(spec.name)):
        return what_exists(spec, channels)

    def fault(build: Package) -> str | None:
        return known_fault(build, judge.screen, channels.builds)

    if not (fit := [build for build in builds if not fault(build)]):
        return f"no build runs on the target ({fault(builds[-1])})"
    fewest = min((unmet_depends(build, channels, judge) for build in fit), key=len)
    return describe_unmet(fewest, channels) if fewest else None
