"""Moving conda's torch up where the solver settled for less than it had to."""

from dataclasses import replace

from envforge.engines.conda import CondaChannels
from envforge.model.package import Package, requirement_name, version_key
from envforge.model.request import Request
from envforge.solve.fallback import try_search
from envforge.solve.gate import known_fault
from envforge.solve.search import Solution
from envforge.solve.workspace import Workspace
from envforge.spec.conda_spec import parse_conda_spec


def with_newest_torch(workspace: Workspace, request: Request, solution: Solution) -> Solution:
    """Another package's best build may choose a Python that only an old torch has.

    No package that the spec names moves down for it, and no source build is added.
    """
    conda = {package.name: package for package in solution.packages if package.manager == "conda"}
    torch, gate = conda.get("pytorch"), solution.gate
    if torch is None or any(package.name == "pytorch" for package in workspace.preferred):
        return solution
    channels = workspace.channels(gate.judge.target.platform)
    if not any(
        version_key(build.version) > version_key(torch.version)
        and not known_fault(build, gate.reason, channels.builds)
        and _suits_the_pins(build, request, channels)
        for build in channels.builds("pytorch")
    ):
        return solution
    named = {spec.name for spec in request.conda} & conda.keys() - {"python", "pytorch"}
    floors = [f"{name}>={conda[name].version}" for name in sorted(named)]
    limits = map(parse_conda_spec, [f"pytorch>{torch.version}", *floors])
    raised = replace(request, conda_constraints=(*request.conda_constraints, *limits))
    newer = try_search(workspace, raised, gate.judge)
    return newer if newer and len(newer.builds) <= len(solution.builds) else solution


def _suits_the_pins(build: Package, request: Request, channels: CondaChannels) -> bool:
    """Spares a solve in the usual case, where the spec's own pins hold torch back."""
    for spec in (spec for spec in (*request.conda, *request.conda_constraints) if spec.version):
        allowed = set(channels.matching(spec.text))
        wanted = (text for text in build.depends if requirement_name(text) == spec.name)
        if spec.name == build.name and build not in allowed:
            return False
        if any(allowed.isdisjoint(channels.matching(text)) for text in wanted):
            return False
    return True
