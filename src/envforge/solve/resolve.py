"""From a request and a target to a lock."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from envforge.errors import Refusal
from envforge.lock.earlier import Change
from envforge.matrix.environment import judge_environment
from envforge.matrix.judge import Judge
from envforge.matrix.report import Report
from envforge.matrix.verdict import Verdict
from envforge.model.lock import Lock, Provenance, packages_digest
from envforge.model.package import normalize, version_key
from envforge.model.policy import Policy
from envforge.model.profile import profile_of
from envforge.model.request import Request
from envforge.model.roles import Role, is_gpu_user
from envforge.model.target import Target
from envforge.solve.fallback import search
from envforge.solve.feedback import active_requirements
from envforge.solve.newest_torch import with_newest_torch
from envforge.solve.passed_over import NewerTorches
from envforge.solve.search import Solution, Stuck
from envforge.solve.workspace import Workspace
from envforge.system.credentials import redact


@dataclass(frozen=True, kw_only=True)
class Resolution:
    lock: Lock
    report: Report
    passed_over: list[str] = field(default_factory=list)  # newer torches, each with its reason
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gpu_users: list[str] = field(default_factory=list)  # the packages that can use a GPU
    repaired: Request | None = None
    changes: list[Change] = field(default_factory=list)


def resolve(
    workspace: Workspace,
    request: Request,
    target: Target,
    policy: Policy,
    *,
    fix: bool,
    digest: str,
) -> Resolution:
    judge = Judge(target, policy, workspace.measurer)
    repaired, changes = None, []
    try:
        solution = with_newest_torch(workspace, request, search(workspace, request, judge))
    except Stuck as stuck:
        if not fix:
            raise _explained(workspace, request, judge, stuck) from stuck
        from envforge.solve.repair.plan import repair

        workspace.progress("The spec cannot run as written; looking for the smallest change")
        found = repair(workspace, request, judge)
        workspace, solution, changes = found.workspace, found.solution, found.changes
        request = repaired = found.request

    report = judge_environment(judge, solution.packages)
    unknown = [f"{r.package} on {r.gpu.name} is unknown: {r.reason}." for r in report.unknown]
    if unknown and policy.strict:
        raise Refusal(
            "\n  ".join(["--strict refuses what cannot be vouched for:", *unknown]),
            "Mend the cause, or drop --strict to take these with a warning.",
        )
    notes = [
        f"{r.package.name} {r.package.version} on {r.gpu.name}: {r.reason}."
        for r in report.results
        if r.verdict is Verdict.JIT
    ]
    passed_over = []
    if report.torch:
        newer = NewerTorches(workspace, request, solution, report.torch.package)
        passed_over = list(newer.reasons())
        notes += filter(None, [newer.index_hint()])
    cpu_picks = list(_cpu_picks(workspace, request, solution))
    warnings = [*unknown, *report.warnings, *solution.warnings, *_overwritten(solution, target)]
    editable = {spec.url for spec in request.pip if spec.editable}
    warnings += [
        f"{build.name} is compiled, so it is installed as a copy and not with -e."
        for build in solution.builds
        if build.url in editable
    ]
    if target.gpus:
        warnings += [f"{name} is a CPU build; no CUDA build was taken." for name in cpu_picks]
    return Resolution(
        lock=_lock(workspace, request, solution, report, digest),
        report=report,
        passed_over=passed_over,
        notes=[*notes, *report.notes, *_left_out(request, solution)],
        warnings=warnings,
        gpu_users=[*cpu_picks, *_gpu_users(solution)],
        repaired=repaired,
        changes=changes,
    )


def _explained(workspace: Workspace, request: Request, judge: Judge, stuck: Stuck) -> Refusal:
    from envforge.solve.explain import Explainer

    workspace.progress("No lock fits; finding out why")
    refusal = Explainer(workspace, request, judge).explain(stuck)
    refusal.hints += ("--fix looks for the smallest change to the spec that runs.",)
    return refusal


def _lock(
    workspace: Workspace, request: Request, solution: Solution, report: Report, digest: str
) -> Lock:
    judge = solution.gate.judge
    folders = {spec.url for spec in request.pip if spec.editable}
    return Lock(
        platform=judge.target.platform,
        packages=tuple(solution.packages),
        source_builds=tuple(solution.builds),
        editable=frozenset(package.name for package in solution.packages if package.url in folders),
        channels=workspace.sources.channels,
        name=request.name,
        variables=request.variables,
        spec_files=tuple(path.name for path in request.files),
        provenance=Provenance(
            target=judge.target,
            policy=judge.policy,
            request_digest=digest,
            packages_digest=packages_digest([*solution.packages, *solution.builds]),
            evidence=tuple(result.to_json() for result in report.results),
            toolchain=workspace.building.toolchain,
        ),
    )


def _left_out(request: Request, solution: Solution) -> Iterator[str]:
    """A marker on the Python's version drops a package by a choice that the user did not make."""
    taken = {package.name for package in (*solution.packages, *solution.builds)}
    names = [
        spec.name
        for spec in request.pip
        if spec.name
        and "python" in spec.text.partition(";")[2]
        and spec.name not in {*taken, *solution.base.provided}
    ]
    if names:
        yield (
            f"Left out by their markers on Python {solution.base.python}: "
            f"{', '.join(dict.fromkeys(names))}."
        )


def _gpu_users(solution: Solution) -> list[str]:
    return [
        package.name
        for package in (*solution.packages, *solution.builds)
        if is_gpu_user(package.name) or profile_of(package).uses_cuda
    ]


def _cpu_picks(workspace: Workspace, request: Request, solution: Solution) -> Iterator[str]:
    """Named packages that came as CPU builds unasked, though the channels have CUDA builds."""
    channels = workspace.channels(solution.gate.judge.target.platform)
    named = {spec.name for spec in request.conda if not spec.build}
    for package in (p for p in solution.packages if p.manager == "conda" and p.name in named):
        profile = profile_of(package)
        cuda_builds = (
            build for build in channels.builds(package.name) if profile_of(build).uses_cuda
        )
        if profile.tagged_cpu and profile.role is Role.OTHER and any(cuda_builds):
            yield package.name


def _overwritten(solution: Solution, target: Target) -> Iterator[str]:
    base = solution.base
    misnamed = {n: d for n, d in base.provided.items() if d.version != d.installed_version}
    for package in (package for package in solution.packages if package.manager == "pip"):
        if package.name in base.provided:
            yield f"{package.name} from {redact(package.url)} is installed over conda's copy."
        lines = [line for line in package.depends if any(name in line for name in misnamed)]
        for needed in active_requirements(lines, base.python, target):
            found = misnamed.get(normalize(needed.name))
            if found and not needed.specifier.contains(version_key(found.installed_version), True):
                yield (
                    f"conda's {found.package.name} calls itself {found.installed_version}, which "
                    f"{package.name} does not take. Install from conda-lock.yml: from "
                    "environment.yml, pip would replace it."
                )
