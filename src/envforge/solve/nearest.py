"""The versions nearest to a refused pin that would run, each proved by a solve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envforge.build.recipe import in_range
from envforge.matrix.judge import Judge
from envforge.model.package import Package, normalize, version_key
from envforge.model.profile import profile_of
from envforge.model.release import Release
from envforge.model.request import CondaRequirement, Request
from envforge.model.roles import Role, project_name
from envforge.solve import pins
from envforge.solve.fallback import try_search
from envforge.solve.gate import known_fault
from envforge.solve.pins import Spec
from envforge.solve.search import Solution
from envforge.solve.workspace import Workspace

_MAX_STEPS_UP = 6


@dataclass(frozen=True)
class WayOut:
    changes: dict[Spec, str]  # each pin to move, and the version that was taken for it

    def __str__(self) -> str:
        first, *others = (
            f"{spec.name}{'=' if isinstance(spec, CondaRequirement) else '=='}{version}"
            for spec, version in self.changes.items()
        )
        return f"{first} (with {', '.join(others)})" if others else first


def ways_out(
    workspace: Workspace, request: Request, judge: Judge, culprit: Package, taken: Sequence[Package]
) -> list[WayOut]:
    """`taken` is what the request gives when the target is ignored; `culprit` is among it."""
    by_project = {project_name(package.name): package for package in taken}
    pinned = [spec for spec in pins.specs_of(request) if pins.is_pinned(spec)]
    above = dependents(culprit, taken)
    tied = [spec for spec in pinned if pins.project_of(spec) in above]
    tied.sort(key=lambda spec: above.index(pins.project_of(spec)))
    gpu = [s for s in pinned if (p := by_project.get(pins.project_of(s))) and _is_gpu_package(p)]
    python = [spec for spec in pinned if spec.name == "python"]
    tiers = (tied[:1], [*tied, *gpu], [*tied, *gpu, *python])
    for freed in dict.fromkeys(tuple(dict.fromkeys(tier)) for tier in tiers if tier):
        subject = by_project.get(pins.project_of(freed[0]))
        if subject and (found := list(_around(workspace, request, judge, subject, freed))):
            return found
    return []


def dependents(culprit: Package, packages: Sequence[Package]) -> list[str]:
    """The culprit's project and every project that pulls it in, nearest first."""
    found = [culprit]
    for needed in found:
        names = {normalize(needed.name), project_name(needed.name)}
        found += [p for p in packages if p not in found and names & p.dependency_names]
    return list(dict.fromkeys(project_name(package.name) for package in found))


def _is_gpu_package(package: Package) -> bool:
    profile = profile_of(package)
    return profile.uses_cuda or profile.needs_framework or profile.role is Role.FRAMEWORK


def _around(
    workspace: Workspace, request: Request, judge: Judge, subject: Package, freed: Sequence[Spec]
) -> Iterator[WayOut]:
    def attempt(versions: str) -> Solution | None:
        changes = {spec: pins.with_versions(spec, "") for spec in freed}
        changes[freed[0]] = pins.with_versions(freed[0], versions)
        return try_search(workspace, pins.rewritten(request, changes), judge)

    if subject.name == "python":
        series = Release.parse(subject.version)
        for step in (1, 2, 3, -1, -2):
            if solution := attempt(f"==3.{series.minor + step}.*"):
                yield _way_out(solution, freed)
                break
        return
    current = version_key(subject.version).public
    if newest := attempt(f">{current}"):
        top = version_key(version_in(newest, subject.name) or current)
        steps = [
            v
            for v in fit_versions(workspace, judge, subject)
            if version_key(current) < version_key(v) < top
        ]
        nearest = next(filter(None, (attempt(f"=={v}") for v in steps[:_MAX_STEPS_UP])), newest)
        yield _way_out(nearest, freed)
    if older := attempt(f"<{current}"):
        yield _way_out(older, freed)


def fit_versions(workspace: Workspace, judge: Judge, package: Package) -> list[str]:
    """Oldest first: the versions with a build that is not known to be unfit."""
    channels = workspace.channels(judge.target.platform)
    if package.manager == "conda":
        builds = channels.builds(package.name)
    else:
        listed = workspace.indexes.builds(package.name)
        builds = [build for build in listed if judge.target.platform.wheel_glibc(build.filename)]
    fit = (build for build in builds if not known_fault(build, judge.screen, channels.builds))
    versions = {build.version.partition("+")[0] for build in fit}
    recipe = workspace.building.recipes.find(package.name)
    if recipe and not workspace.building.forbidden:
        released = (s.version for s in recipe.sources or workspace.indexes.builds(recipe.name))
        versions |= {v for v in released if in_range(v, recipe.versions) and "+" not in v}
    return sorted((v for v in versions if not version_key(v).is_prerelease), key=version_key)


def version_in(solution: Solution, name: str) -> str | None:
    found = (
        p
        for p in (*solution.packages, *solution.builds)
        if project_name(p.name) == project_name(name)
    )
    return next((package.version for package in found), None)


def _way_out(solution: Solution, freed: Sequence[Spec]) -> WayOut:
    taken = {spec: version_in(solution, spec.name or "") for spec in freed}
    return WayOut(
        {
            spec: str(Release.parse(version)) if spec.name == "python" else version
            for spec, version in taken.items()
            if version and (spec is freed[0] or not pins.allows(spec, version))
        }
    )
