"""The verdicts on one environment: the judge's, and what only a lock can get wrong."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from envforge.commands.check.builds import Builds, Gap, is_gpu_name, is_named_for_gpu, shows_gpu
from envforge.commands.check.environments import Environment
from envforge.commands.check.omissions import cpu_builds, unsupplied
from envforge.data import load_facts
from envforge.matrix.environment import judge_environment
from envforge.matrix.judge import Judge
from envforge.matrix.pairs import Conflict
from envforge.matrix.report import Evidence, Result
from envforge.matrix.verdict import Verdict
from envforge.model.archs import best_arch
from envforge.model.lock import Lock
from envforge.model.package import Package
from envforge.model.profile import kernel_holder, profile_of
from envforge.model.release import Release
from envforge.model.roles import Role, listed, role_of
from envforge.model.target import Target
from envforge.system.network import local_path

_MAX_CANDIDATES = 4  # builds to measure for one pin that leaves the build open
_GLIBC_NEED = re.compile(r"__glibc *>=? *(\d+\.\d+)")


@dataclass
class Findings:
    """One environment on one target."""

    target: Target
    label: str = ""
    package_count: int = 0
    results: list[Result] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # faults that hold on any GPU, or on none
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def rule(self, package: Package, verdict: Verdict, reason: str) -> None:
        """Put a verdict on each GPU's row for the package. A refusal that is there stays."""
        rows = {row.gpu: row for row in self.results if row.package == package}
        self.results = [row for row in self.results if row.package != package]
        fails = verdict is Verdict.FAILS
        for gpu in self.target.gpus:
            row = rows.get(gpu)
            if row and row.refused and not fails:
                self.results.append(row)
                continue
            self.results.append(
                Result(
                    package=package,
                    gpu=gpu,
                    verdict=verdict,
                    evidence=Evidence.INFERRED if fails else Evidence.NONE,
                    reason=f"{row.reason}; {reason}" if row and row.refused else reason,
                    refused=fails,
                )
            )

    def fail(self, package: Package, reason: str) -> None:
        self.rule(package, Verdict.FAILS, reason)
        self.problems.append(reason if package.name in reason else f"{package}: {reason}")


def examine(judge: Judge, environment: Environment, lock: Lock | None) -> Findings:
    """`lock` is the conda-lock.yml that the environment came from, if it did."""
    builds = environment.builds
    _set_aside_unreadable(judge, builds)
    report = judge_environment(judge, builds.packages)
    findings = Findings(
        judge.target,
        environment.label,
        len(environment.listing.packages) + len(environment.listing.pins),
        results=[_with_true_evidence(result, builds) for result in report.results],
        notes=[*environment.notes, *report.notes],
        warnings=[*environment.warnings, *report.warnings],
    )
    for gap in builds.gaps:
        _add_gap(judge, findings, gap, builds)
    _add_sources(findings, builds, is_ours=bool(lock and lock.provenance))
    for package, reason in unsupplied(judge, environment, findings.results):
        findings.rule(package, Verdict.UNKNOWN, reason)
    findings.warnings += cpu_builds(builds.packages) if judge.target.gpus else ()
    left_open = {gap.package for gap in builds.gaps}
    for conflict in report.conflicts:
        if _repeats_a_verdict(conflict, findings):
            continue
        if _is_certain(conflict, environment):
            findings.fail(conflict.package, conflict.reason)
        elif not (conflict.other and conflict.package in left_open) and not _is_with_open_torch(
            conflict, builds
        ):
            findings.warnings.append(f"Unless it is met elsewhere, {conflict.reason}.")
    _add_glibc_needs(findings, builds.packages)
    if lock:
        _add_source_builds(findings, lock)
    if builds.harmless:
        names = ", ".join(builds.harmless)
        findings.notes.append(
            f"Not pinned or not found, and by metadata free of GPU code: {names}."
        )
    return findings


def _set_aside_unreadable(judge: Judge, builds: Builds) -> None:
    """With no dependencies to go by, only its contents can clear a compiled wheel."""
    wheels = [
        package
        for package in builds.packages
        if package.is_wheel
        and (package in builds.without_metadata or is_named_for_gpu(package.name))
        and judge.target.gpus
        and judge.needs_measuring(package)
    ]
    judge.measurer.measure_missing(wheels)
    for wheel in sorted(wheels, key=str):
        failure = judge.measurer.failure(wheel)
        # Those whose metadata shows their GPU code get their `unknown` from the judge.
        is_unseen = not (judge.evidence(wheel)[0] or judge.results(wheel, None, Evidence.NONE))
        if failure and is_unseen:
            builds.packages.remove(wheel)
            builds.leave_open(replace(wheel, url=""), f"not measured: {failure}")


def _with_true_evidence(result: Result, builds: Builds) -> Result:
    if result.package in builds.stand_ins and result.evidence is Evidence.MEASURED:
        return replace(result, evidence=Evidence.INFERRED)
    return result


def _add_gap(judge: Judge, findings: Findings, gap: Gap, builds: Builds) -> None:
    package = gap.package
    was_measured = package.url and judge.evidence(package)[0]
    if gap.verdict is Verdict.FAILS:
        findings.fail(package, gap.reason)
    elif role_of(package.name) is Role.OPTIONAL:
        findings.notes.append(f"The optional GPU code in {package} is not checked: {gap.reason}.")
    elif not was_measured:
        findings.rule(package, Verdict.UNKNOWN, gap.reason)
        # Builds whose kernels are in a package that the file leaves out show nothing by themselves.
        holders = set(filter(None, map(kernel_holder, gap.candidates)))
        is_whole = holders <= {other.name for other in builds.packages}
        if is_whole and 0 < len(gap.candidates) <= _MAX_CANDIDATES:
            judge.measurer.measure_missing(filter(judge.needs_measuring, gap.candidates))
            rows = (
                _by_candidates(judge, row, gap.candidates) if row.package == package else row
                for row in findings.results
            )
            findings.results = list(filter(None, rows))


def _by_candidates(judge: Judge, row: Result, candidates: Sequence[Package]) -> Result | None:
    """It does not matter which build conda takes, if all of them run or none does."""
    results = [
        result
        for candidate in candidates
        for result in judge.results(candidate, *judge.evidence(candidate))
        if result.gpu == row.gpu
    ]
    refusals = [result for result in results if result.refused]
    if len(refusals) == len(candidates):
        reasons = "; ".join(f"{result.package.build}: {result.reason}" for result in refusals)
        unless = " without --allow-jit" * any(r.verdict is Verdict.JIT for r in refusals)
        reason = f"no build of this version runs{unless} ({reasons})"
        row = replace(row, verdict=Verdict.FAILS, reason=reason, refused=True)
        return replace(row, evidence=Evidence.INFERRED)
    if refusals or row.refused or any(result.verdict is Verdict.UNKNOWN for result in results):
        return row
    worst = max(results, key=lambda result: result.verdict is Verdict.JIT, default=None)
    return worst and replace(worst, package=row.package, evidence=Evidence.INFERRED)


def _add_sources(findings: Findings, builds: Builds, *, is_ours: bool) -> None:
    """What pip compiles while it installs cannot be read beforehand."""
    unseen = []
    for package in builds.packages:
        if package.manager != "pip" or not package.url or package.is_wheel:
            continue
        is_folder = local_path(package.url) and not package.filename.endswith((".gz", ".zip"))
        may_compile = shows_gpu(package) and not (is_folder or is_ours)
        is_optional = role_of(package.name) is Role.OPTIONAL
        if (is_gpu_name(package.name) or may_compile) and not is_optional:
            findings.rule(package, Verdict.UNKNOWN, "it is built from source when it is installed")
        else:
            unseen.append(package.name)
    if unseen and findings.target.gpus:
        findings.notes.append(f"Installed from source, so not read: {', '.join(unseen)}.")


def _repeats_a_verdict(conflict: Conflict, findings: Findings) -> bool:
    """An NVRTC that is too new shows as a verdict, and again as a need on each of its parts."""
    rows = [row for row in findings.results if row.package == conflict.package]
    is_on_toolkit = conflict.need and conflict.need.other in listed().versioned_as_toolkit
    return bool(is_on_toolkit and rows and all(row.refused for row in rows))


def _is_with_open_torch(conflict: Conflict, builds: Builds) -> bool:
    """A conda torch whose build is not known is not thereby a CPU build."""
    other = conflict.other
    is_open = other and other.manager == "conda" and not other.build
    rests_on_build = conflict.is_misfit and conflict.need is None
    return bool(is_open and rests_on_build) or bool(
        conflict.need and conflict.need.other == "torch" and "torch" in builds.unpinned
    )


def _is_certain(conflict: Conflict, environment: Environment) -> bool:
    builds, need = environment.builds, conflict.need
    if _is_with_open_torch(conflict, builds):
        return False
    if need and conflict.other is None:
        # pip freeze and pip-compile leave setuptools out.
        is_left_out = need.other == "setuptools" and bool(environment.listing.request.pip)
        return environment.listing.is_closed and not is_left_out
    # A build that was completed from the matrix depends on its kernels' holder at most.
    has_record = conflict.package.url and len(conflict.package.depends) > 1
    rests_on_record = need and any(
        pair["other"] == need.other and "unless_declared_from" in pair
        for pair in load_facts("pairs")["pair"]
    )
    return bool(has_record or not rests_on_record)


def _add_glibc_needs(findings: Findings, packages: Iterable[Package]) -> None:
    target = findings.target
    too_new = [(p, need) for p, need in _glibc_needs(packages, target) if need > target.glibc]
    if too_new and any(sentence.startswith("Assumed glibc") for sentence in target.assumed):
        names = ", ".join(package.name for package, _ in too_new)
        newest = max(need for _, need in too_new)
        findings.warnings.append(
            f"glibc {newest} is needed, newer than the assumed {target.glibc}, by: {names}. "
            "State the target's with --glibc."
        )
        return
    for package, need in too_new:
        findings.fail(package, f"needs glibc {need}, and the target has {target.glibc}")


def _glibc_needs(packages: Iterable[Package], target: Target) -> Iterator[tuple[Package, Release]]:
    for package in packages:
        if package.is_wheel and (glibc := target.platform.wheel_glibc(package.filename)):
            yield package, glibc
        elif bounds := _GLIBC_NEED.findall(" ".join(package.depends)):
            yield package, max(map(Release.parse, bounds))


def _add_source_builds(findings: Findings, lock: Lock) -> None:
    if lock.target is None:
        for package in lock.source_builds:
            findings.rule(package, Verdict.UNKNOWN, "the lock does not say what it is compiled for")
        return
    archs = sorted({gpu.capability.arch for gpu in lock.target.gpus})
    for package in lock.source_builds:
        findings.package_count += 1
        for gpu in findings.target.gpus:
            arch = best_arch(archs, gpu.capability, None)
            reason = f"is compiled for {arch or ', '.join(archs) or 'the CPU'} by its build script"
            if not arch:
                reason += f", which does not run on {gpu.capability.arch}"
            if not arch and profile_of(package).role is Role.OPTIONAL:
                findings.notes.append(f"The optional GPU code in {package} {reason}.")
                continue
            findings.results.append(
                Result(
                    package=package,
                    gpu=gpu,
                    verdict=Verdict.NATIVE if arch else Verdict.FAILS,
                    evidence=Evidence.INFERRED,
                    reason=reason,
                    refused=not arch,
                )
            )
