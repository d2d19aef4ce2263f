"""The sentence for each verdict and each violation. Nothing reads these but people."""

from envforge.compat import builds, cuda, gpu_code, imports, links, source_builds
from envforge.compat.violations import Need, Reason, Result, Violation
from envforge.hardware.drivers import first_driver
from envforge.matrix.measurement import ReadFailure
from envforge.model.package import Package
from envforge.model.release import Release


def describe(fact: Reason | Violation) -> str:
    """A clause with no full stop. A reason's subject is left out; a violation names its own."""
    text = _reason(fact) if isinstance(fact, Reason) else _violation(fact)
    if text is None:
        raise NotImplementedError(f"report/violations.py has no words for {type(fact).__name__}")
    return text


def result_json(result: Result) -> dict[str, str]:
    """As `--json` prints it, and as a lock stores it."""
    return {
        "package": result.package.name,
        "version": result.package.version,
        "build": result.package.build,
        "manager": result.package.manager,
        "gpu": result.gpu.name,
        "arch": result.gpu.capability.arch,
        "verdict": result.verdict,
        "evidence": result.basis,
        "reason": describe(result.reason),
    }


def describe_failure(failure: ReadFailure | None) -> str:
    if failure is None:
        return "it is not in the matrix"
    if failure.kind == "offline":
        return "it is not in the matrix, and --offline forbids reading it"
    return "its file is not known" if failure.kind == "no-file" else failure.detail.rstrip(".")


def driver_for(level: Release) -> str:
    first = first_driver(level)
    return f"driver {first} or newer" if first else f"a driver for CUDA {level}"


def _reason(reason: Reason) -> str | None:
    match reason:
        case cuda.HasCode(arch, gpu):
            return f"has {arch}" if arch == gpu.arch else f"has {arch}, which runs on {gpu.arch}"
        case cuda.ToolkitSupports(toolkit, gpu):
            return f"CUDA {toolkit} supports {gpu.arch}"
        case cuda.NoCode(gpu, present, ptx, has_strays):
            lack = f"no code for {gpu.arch} (it has {', '.join(present) or 'no machine code'})"
            return f"{lack}, only {ptx} PTX" if ptx else lack + ", stray kernels aside" * has_strays
        case cuda.GpuDropped(toolkit, gpu, oldest):
            lack = f"no code for {gpu.arch} (it starts at {oldest.arch})"
            return f"built for CUDA {toolkit}, which has {lack}"
        case cuda.ToolkitPredates(toolkit, gpu):
            return f"built for CUDA {toolkit}, which predates {gpu.arch}"
        case cuda.PtxTooNew(toolkit, _, _, cause):
            return f"{_ptx(cause)}, and PTX from CUDA {toolkit} {_needs_driver(reason)}"
        case cuda.DriverTooOld(toolkit):
            return f"built for CUDA {toolkit}, which {_needs_driver(reason)}"
        case cuda.PtxOnly(cause):
            return f"{_ptx(cause)}, which the driver compiles on first use"
        case cuda.PtxUndated(cause):
            return f"{_ptx(cause)}, and the toolkit that wrote it may be newer than the driver"
        case cuda.PartialCode(gpu):
            return f"only some of its kernels have code for {gpu.arch}"
        case cuda.ToolkitUnclear(None):
            return "its CUDA version is not stated"
        case cuda.ToolkitUnclear(toolkit, gpu):
            return f"only some CUDA {toolkit} releases support {gpu.arch}"
        case builds.CpuBuild():
            return "a CPU build, with no CUDA code"
        case builds.NotMeasured(failure):
            return f"not measured: {describe_failure(failure)}"
        case builds.BuiltOnInstall():
            return "it is built from source when it is installed"
        case builds.NoLibraryForToolkit(shipped, toolkit):
            return f"it has libraries for CUDA {', '.join(shipped)}, but none for {toolkit}"
        case gpu_code.HolderMissing(holder):
            return f"{holder} is not in the lock"
        case links.UnstatedSeries(host):
            doubt = f"it does not say which {host.name} it was built against"
            return f"{doubt}, and {host.package} may differ"
        case links.UnreadAbi(host):
            return f"the C++ ABI of {host.package} could not be read"
    return None


def _violation(violation: Violation) -> str | None:
    package, other = violation.package, violation.other
    it = f"{package.name} {package.version}"
    match violation:
        case links.VersionMisfit(host=host, built_against=version):
            beside = "and cannot load into" if isinstance(version, Release) else "not"
            return f"{it} was built against {host.name} {version}, {beside} {other}"
        case links.CudaMisfit(host=host, built_for=toolkit):
            has = "is a CPU build" if host.is_cpu else f"for CUDA {host.toolkit}"
            return f"{it} was built for CUDA {toolkit}, but {other} {has}"
        case links.AbiMisfit(host=host):
            flags = (
                f"_GLIBCXX_USE_CXX11_ABI={int(not host.cxx11_abi)} and {int(bool(host.cxx11_abi))}"
            )
            effect = "so importing it fails on an undefined symbol"
            return f"{it} and {other} use different C++ ABIs ({flags}), {effect}"
        case links.MissingFramework(framework=framework, series=series):
            return f"{it} needs {framework} {series}, which it does not declare"
        case links.TwoFrameworks(framework=name):
            copies = " and ".join(f"{one} from {one.manager}" for one in (other, package) if one)
            plural = f"{name}es" if name.endswith(("ch", "s", "x")) else f"{name}s"
            return f"there are two {plural}, {copies}: one overwrites the other"
        case links.TwoMpis():
            return f"there are two MPIs: pip's {other} overwrites mpirun and libmpi of {package}"
        case links.NeedsGlibc(needed=needed, present=present):
            return f"{package} needs glibc {needed}, and the target has {present}"
        case links.UnprovenFit(doubt=doubt):
            return f"{package}: {describe(doubt)}"
        case imports.BadPair(need=need, pair=pair):
            return f"{it} needs {_wanted(need, other)}: {pair.reason}"
        case imports.NvrtcTooNew(need=need, driver_cuda=level):
            why = f"it writes PTX at run time, and the driver reads none newer than CUDA {level}"
            return f"{it} needs {_wanted(need, other)}: {why}"
        case imports.OutdatedMetadata(need=need):
            why = "pip 24.1 and later refuse to install its outdated metadata"
            return f"{it} needs {_wanted(need, other)}: {why}"
        case source_builds.BuildForbidden():
            return f"{it} has no wheel that fits, and --no-build is set"
        case source_builds.OutsideRecipe(covered=covered):
            return f"the recipe covers {package.name}{covered}, not {it}"
        case source_builds.BuildNeeds(need=need):
            return f"{it} builds only with {_wanted(need, other)}"
        case gpu_code.Unfit(reason=reason):
            return f"{package}: {describe(reason)}"
        case gpu_code.OptionalCodeShort(gpus=gpus, reason=reason):
            names = ", ".join(gpu.name for gpu in gpus)
            return f"The optional GPU code in {it} may not run on {names}: {describe(reason)}"
        case gpu_code.NewerThanDriver(toolkit=toolkit, driver_cuda=level):
            return (
                f"CUDA {toolkit} is newer than the driver's {level}. Machine code still runs, by "
                "minor-version compatibility; --strict-driver rules this out"
            )
        case gpu_code.CannotCompileAtRunTime(framework=name, runtime=runtime, gpu=gpu):
            return (
                f"CUDA {runtime} cannot compile for {gpu.capability.arch}, so kernels that {name} "
                f"compiles at run time may fail on {gpu.name}"
            )
        case gpu_code.NotOpened(names=unopened):
            return f"Not opened, and by their metadata free of GPU code: {', '.join(unopened)}"
        case gpu_code.LibraryLacksGpu(library=library, gpu=gpu):
            return f"{library} in {it} has no code for {gpu}; the operations in it fail there"
        case gpu_code.MissingPlugin(extra=extra):
            return f"The {package.name} wheel has no CUDA code: ask for {package.name}[{extra}]"
    return None


def _ptx(cause: cuda.PtxCause) -> str:
    if isinstance(cause, cuda.ToolkitPredates):
        return f"CUDA {cause.toolkit} predates {cause.gpu.arch}, leaving PTX"
    return describe(cause) if cause else "writes PTX at run time"


def _needs_driver(fault: cuda.DriverTooOld) -> str:
    driver = fault.driver
    present = f"driver {driver.version}" if driver.version else "the target's driver"
    return f"needs {driver_for(fault.needed)} ({present} supports CUDA {driver.cuda})"


def _wanted(need: Need, other: Package | None) -> str:
    return f"{need.project}{need.versions}" + (f", not {other.version}" if other else "")
