"""Verdicts on a whole environment: each build, and the builds against one another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from envforge.data import load_facts
from envforge.matrix import extensions
from envforge.matrix.extensions import TorchBuild, toolkit_of
from envforge.matrix.judge import Judge, is_stated_cpu_build
from envforge.matrix.pairs import Conflict, ConflictKind, two_mpis, unmet_needs
from envforge.matrix.report import Evidence, Report, Result
from envforge.matrix.verdict import Verdict
from envforge.model.archs import best_arch
from envforge.model.names import Names
from envforge.model.package import Package, normalize
from envforge.model.profile import kernel_holder, profile_of
from envforge.model.roles import Role, project_name
from envforge.model.toolkits import Toolkit, toolkit_targets


def judge_environment(judge: Judge, packages: Sequence[Package]) -> Report:
    """Measures what the matrix lacks."""
    runtimes = {manager: _runtime(packages, manager) for manager in ("conda", "pip")}
    judge.measurer.measure_missing(
        package for package in packages if judge.needs_measuring(package, runtimes[package.manager])
    )
    report = Report(torch=torch_build(judge, packages))
    for package in packages:
        # A CPU pytorch has no CUDA bindings, whichever libtorch is beside it.
        holder = package if is_stated_cpu_build(package) else _holder(package, packages)
        (measured, evidence), runtime = judge.evidence(holder), runtimes[package.manager]
        if measured and measured.by_toolkit and report.torch:
            runtime = report.torch.toolkit
        results = judge.results(holder, measured, evidence, runtime)
        if holder is package and kernel_holder(package) and not results:
            results = _unknown(judge, package, f"{kernel_holder(package)} is not in the lock")
        _add_results(judge, report, package, [replace(r, package=package) for r in results])
    report.conflicts += [*_two_torches(packages), *two_mpis(packages)]
    for conflict in unmet_needs(packages, judge.target.cuda):
        is_soft = conflict.need and conflict.need.soft
        (report.advice if is_soft else report.conflicts).append(conflict)
    report.warnings += [f"{conflict.reason}." for conflict in report.advice]
    if judge.target.gpus:
        report.notes += _toolkit_notes(judge, report, runtimes["conda"] or runtimes["pip"])
        report.warnings += _torch_gaps(judge, packages)
        report.warnings += _missing_plugins(judge, packages)
        report.notes += _unopened_wheels(judge, packages, report)
    return report


def _runtime(packages: Sequence[Package], manager: str) -> Toolkit | None:
    for pattern in load_facts("packages")["names"]["versioned_as_toolkit"]:
        found = {
            profile_of(package).toolkit
            for package in packages
            if package.manager == manager and package.name in Names(pattern)
        }
        if found:
            return found.pop() if len(found) == 1 else None
    return None


def _holder(package: Package, packages: Sequence[Package]) -> Package:
    name = kernel_holder(package)
    return next((other for other in packages if other.name == name), package) if name else package


def _torches(packages: Sequence[Package]) -> list[Package]:
    return [package for package in packages if project_name(package.name) == "torch"]


def torch_build(judge: Judge, packages: Sequence[Package]) -> TorchBuild | None:
    torches = _torches(packages)
    if not torches:
        return None
    torch = torches[-1]
    holder = _holder(torch, packages)
    foreign = (p for p in packages if p.source != torch.source)
    # A CPU torch is measured only here, for its C++ ABI.
    if not judge.evidence(holder)[0] and any(
        extensions.is_extension(package, judge.evidence(package)[0]) for package in foreign
    ):
        judge.measurer.measure_missing([holder])
    return TorchBuild.of(torch, judge.evidence(holder)[0])


def _add_results(judge: Judge, report: Report, package: Package, results: list[Result]) -> None:
    role, measured = profile_of(package).role, judge.evidence(package)[0]
    if not report.torch and role is Role.GPU_PROGRAM and package.manager == "pip":
        report.conflicts += extensions.missing_torch(package, measured)
    elif report.torch and role is not Role.FRAMEWORK:
        if conflict := extensions.misfit(package, measured, report.torch):
            report.conflicts.append(conflict)
            results = [] if role is Role.OPTIONAL else results
        elif reason := extensions.doubt(package, measured, report.torch):
            results = [r for r in results if r.refused] or _unknown(judge, package, reason)
            if not results:
                report.warnings.append(f"{package}: {reason}.")
    short_on = defaultdict(list)
    for result in results:
        is_short = result.verdict is not Verdict.NATIVE
        if role is Role.OPTIONAL and measured and result.verdict is Verdict.UNKNOWN:
            continue  # it has code for the GPU, and more for other single chips
        if role is Role.OPTIONAL and is_short:
            short_on[result.reason].append(result.gpu.name)
        else:
            report.results.append(result)
    report.notes += [
        f"The optional GPU code in {package.name} {package.version} may not run on "
        f"{', '.join(gpus)}: {reason}."
        for reason, gpus in short_on.items()
    ]


def _unknown(judge: Judge, package: Package, reason: str) -> list[Result]:
    return [
        Result(
            package=package,
            gpu=gpu,
            verdict=Verdict.UNKNOWN,
            evidence=Evidence.NONE,
            reason=reason,
            refused=False,
        )
        for gpu in judge.target.gpus
    ]


def _two_torches(packages: Sequence[Package]) -> Iterator[Conflict]:
    for first, other in pairwise(_torches(packages)):
        yield Conflict(
            other,
            first,
            f"there are two torches, {first} from {first.manager} and {other} from "
            f"{other.manager}: one overwrites the other",
            kind=ConflictKind.TWO_TORCHES,
        )


def _toolkit_notes(judge: Judge, report: Report, runtime: Toolkit | None) -> Iterator[str]:
    target = judge.target
    passed = (result.package for result in report.results if result.verdict is Verdict.NATIVE)
    toolkits = [toolkit_of(package, judge.evidence(package)[0]) for package in passed]
    newest = max((toolkit.oldest for toolkit in toolkits if toolkit), default=None)
    if newest and target.cuda and newest > target.cuda:
        yield (
            f"CUDA {newest} is newer than the driver's {target.cuda}. Machine code still runs, by "
            "minor-version compatibility; --strict-driver rules this out."
        )
    if report.torch and runtime and runtime.minor is not None and not report.refused:
        for gpu in target.gpus:
            if gpu.capability not in toolkit_targets(runtime.oldest):
                yield (
                    f"CUDA {runtime} cannot compile for {gpu.capability.arch}, so kernels that "
                    f"torch compiles at run time (torch.compile, TorchScript fusion) may fail on "
                    f"{gpu.name}."
                )


def _torch_gaps(judge: Judge, packages: Sequence[Package]) -> Iterator[str]:
    for package in packages:
        if profile_of(package).role is not Role.FRAMEWORK or judge.screen(package):
            continue
        scans = judge.matrix.siblings(package, bundled_only=True)
        measured = scans[0] if scans else judge.matrix.find(package)
        for library, archs in measured.narrower_libraries.items() if measured else ():
            for gpu in judge.target.gpus:
                if library.startswith("libtorch_cuda") and not best_arch(
                    archs, gpu.capability, None
                ):
                    yield (
                        f"{library} in {package.name} {package.version} has no code for {gpu}; "
                        "the operations in it fail there."
                    )


def _missing_plugins(judge: Judge, packages: Sequence[Package]) -> Iterator[str]:
    plugins = load_facts("packages")["cuda_plugins"]
    for package in packages:
        entry = plugins.get(package.name) if package.manager == "pip" else None
        if entry and not any(normalize(p.name) in Names(entry["plugin"]) for p in packages):
            extra = entry["extra"].format(major=judge.target.cuda and judge.target.cuda.major)
            yield f"The {package.name} wheel has no CUDA code: ask for {package.name}[{extra}]."


def _unopened_wheels(judge: Judge, packages: Sequence[Package], report: Report) -> Iterator[str]:
    judged = {result.package for result in report.results}
    names = [
        package.name
        for package in packages
        if judge.measurer.failure(package)
        and package not in judged
        and profile_of(package).role is Role.OTHER
    ]
    if names:
        yield f"Not opened, and by their metadata free of GPU code: {', '.join(names)}."
