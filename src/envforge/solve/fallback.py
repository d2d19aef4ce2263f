"""A whole solve: fitting binaries if there are any, else as few source builds as will do."""

from collections.abc import Callable

from envforge.engines.conda import CondaChannels
from envforge.matrix.judge import Judge
from envforge.matrix.pairs import needs_of
from envforge.model.package import Package, requirement_name, version_key
from envforge.model.request import CondaRequirement, Request
from envforge.model.roles import Role, listed, role_of
from envforge.solve import pins
from envforge.solve.building import BuildPlan, is_buildable, plan_builds
from envforge.solve.gate import Exemption, Gate
from envforge.solve.pins import Spec
from envforge.solve.search import Search, Solution, Stuck
from envforge.solve.workspace import Workspace


def search(workspace: Workspace, request: Request, judge: Judge) -> Solution:
    def run(plan: BuildPlan) -> Solution:
        gate = Gate(judge)
        try:
            return Search(workspace, plan, gate).run()
        except Stuck as stuck:
            if not gate.has_presumed:
                raise
            try:
                return Search(workspace, plan, Gate(judge, presume=False)).run()
            except Stuck:
                raise stuck from None

    return _fewest_builds(workspace, request, judge, run)


def try_search(
    workspace: Workspace, request: Request, judge: Judge, exempt: Exemption | None = None
) -> Solution | None:
    """For asking "what if": no second pass over presumed builds, and no reason for a failure."""

    def run(plan: BuildPlan) -> Solution:
        return Search(workspace, plan, Gate(judge, exempt=exempt), is_trial=bool(exempt)).run()

    try:
        return _fewest_builds(workspace, request, judge, run)
    except Stuck:
        return None


def _fewest_builds(
    workspace: Workspace, request: Request, judge: Judge, run: Callable[[BuildPlan], Solution]
) -> Solution:
    building, specs = workspace.building, pins.wanted_specs(request)
    forced = [spec for spec in specs if spec.name and building.is_forced(spec.name)]
    # A package whose GPU code is an extra is built only on request.
    open_to_either = [
        spec
        for spec in specs
        if spec not in forced
        and is_buildable(spec, building)
        and role_of(spec.name or "") is not Role.OPTIONAL
    ]

    def attempt(built: list[Spec]) -> Solution:
        binary = [spec for spec in open_to_either if spec not in built]
        return run(plan_builds(request, building, [*forced, *built], binary))

    if building.forbidden:
        return attempt([])
    must = [spec for spec in open_to_either if not _has_binary(workspace, request, spec, judge)]
    may = [spec for spec in open_to_either if spec not in must]
    try:
        return attempt(must)
    except Stuck as stuck:
        if not may:
            raise
        try:
            solution = attempt([*must, *may])
        except Stuck as also_stuck:
            stuck.toolchain_fault = stuck.toolchain_fault or also_stuck.toolchain_fault
            raise stuck from None
    for spec in list(may):
        fewer = [other for other in may if other != spec]
        try:
            solution, may = (attempt([*must, *fewer]), fewer) if fewer else (solution, may)
        except Stuck:
            continue
    return solution


def _has_binary(workspace: Workspace, request: Request, spec: Spec, judge: Judge) -> bool:
    """Whether one is on offer that is not already known to be unfit."""
    name, platform = spec.name or "", judge.target.platform
    if isinstance(spec, CondaRequirement):
        channels = workspace.channels(platform)
        builds = [b for b in channels.matching(spec.text) if _has_its_torch(channels, b, judge)]
    elif workspace.sources.uses_pyg_index and name in listed().pyg_extensions:
        return True
    else:
        wheels = (
            build
            for build in workspace.indexes.builds(name)
            if platform.wheel_glibc(build.filename)
        )
        builds = [wheel for wheel in wheels if pins.allows(spec, wheel.version)]
        newest = max(builds, key=lambda wheel: version_key(wheel.version), default=None)
        has_mpi = any(other.name in listed().mpi for other in request.conda)
        if has_mpi and newest and _brings_an_mpi(newest):
            return False
    return any(not judge.screen(build) for build in builds)


def _brings_an_mpi(wheel: Package) -> bool:
    return any(need.other in listed().mpi for need in needs_of(wheel, None))


def _has_its_torch(channels: CondaChannels, extension: Package, judge: Judge) -> bool:
    torch = (
        text for text in extension.depends if role_of(requirement_name(text)) is Role.FRAMEWORK
    )
    return all(any(not judge.screen(build) for build in channels.matching(text)) for text in torch)
