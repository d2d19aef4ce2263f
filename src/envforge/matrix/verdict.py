"""The rules: whether a build's GPU code runs on one GPU under one driver. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from envforge.data import load_facts
from envforge.hardware.drivers import first_driver
from envforge.model.archs import Arch, best_arch, sort_archs
from envforge.model.package import version_key
from envforge.model.release import Capability, Release
from envforge.model.toolkits import Toolkit, is_in_table, toolkit_targets


class Verdict(StrEnum):
    NATIVE = "native"
    JIT = "jit"
    FAILS = "fails"
    UNKNOWN = "unknown"


class Ruling(NamedTuple):
    verdict: Verdict
    reason: str


@dataclass(frozen=True, kw_only=True)
class GpuCode:
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    partial_sass: tuple[str, ...] = ()
    toolkit: Toolkit | None = None


@dataclass(frozen=True)
class Driver:
    cuda: Release
    version: str | None = None
    strict: bool = False  # refuse any toolkit newer than `cuda`

    @property
    def takes_newer_minors(self) -> bool:
        since = load_facts("toolkits")["minor_version_compatibility"]
        if self.version and version_key(self.version) < version_key(since["first_driver"]):
            return False
        return self.cuda >= Release.parse(since["first_cuda"]) and not self.strict


def rule(code: GpuCode, gpu: Capability, driver: Driver) -> Ruling:
    toolkit = code.toolkit
    release = toolkit.oldest if toolkit else None
    if sass := best_arch(code.sass, gpu, release):
        found = f"has {sass}" if sass == gpu.arch else f"has {sass}, which runs on {gpu.arch}"
        return driver_fault(toolkit, driver) or Ruling(Verdict.NATIVE, found)

    counts_partial = is_specialised(code.sass)
    present = sort_archs((*code.sass, *code.partial_sass)) if counts_partial else code.sass
    lack = f"no code for {gpu.arch} (it has {', '.join(present) or 'no machine code'})"
    if ptx := best_arch(code.ptx, gpu, release):
        return _rule_on_ptx(f"{lack}, only {ptx} PTX", toolkit, driver)
    if best_arch(code.partial_sass, gpu, release):
        if counts_partial:
            return Ruling(Verdict.UNKNOWN, f"only some of its kernels have code for {gpu.arch}")
        lack += ", stray kernels aside"
    return Ruling(Verdict.FAILS, lack)


def is_specialised(sass: Iterable[str]) -> bool:
    """Where most of the code is for single chips, the rest says as much about what is supported."""
    return all(Arch.parse(arch).suffix for arch in sass)


def rule_on_runtime_ptx(toolkit: Toolkit | None, gpu: Capability, driver: Driver) -> Ruling:
    """For a program that has NVRTC write its kernels as PTX while it runs."""
    too_old = gpu_fault(toolkit, gpu)
    return too_old or _rule_on_ptx("writes PTX at run time", toolkit, driver)


def rule_by_toolkit(toolkit: Toolkit | None, gpu: Capability, driver: Driver) -> Ruling:
    """For NVIDIA's own libraries, which cover what their toolkit covers."""
    if fault := gpu_fault(toolkit, gpu) or driver_fault(toolkit, driver):
        return fault
    if toolkit is None:
        return Ruling(Verdict.UNKNOWN, "its CUDA version is not stated")
    if _can_target(toolkit.oldest, gpu):
        return Ruling(Verdict.NATIVE, f"CUDA {toolkit} supports {gpu.arch}")
    if predates(toolkit, gpu):
        return _rule_on_ptx(f"CUDA {toolkit} predates {gpu.arch}, leaving PTX", toolkit, driver)
    return Ruling(Verdict.UNKNOWN, f"only some CUDA {toolkit} releases support {gpu.arch}")


def driver_fault(toolkit: Toolkit | None, driver: Driver) -> Ruling | None:
    if toolkit is None or toolkit.oldest <= driver.cuda:
        return None
    if toolkit.major == driver.cuda.major and driver.takes_newer_minors:
        return None
    by_major = toolkit.major > driver.cuda.major and toolkit.major > 10 and not driver.strict
    needed = Release(toolkit.major, 0) if by_major else toolkit.oldest
    return Ruling(Verdict.FAILS, f"built for CUDA {toolkit}, which {_needs(needed, driver)}")


def gpu_fault(toolkit: Toolkit | None, gpu: Capability) -> Ruling | None:
    """A toolkit can write neither machine code nor PTX for a GPU that it has dropped."""
    if toolkit is None or gpu >= (floor := min(toolkit_targets(toolkit.oldest))):
        return None
    return Ruling(
        Verdict.FAILS,
        f"built for CUDA {toolkit}, which has no code for {gpu.arch} (it starts at {floor.arch})",
    )


def least_major(sass: Iterable[str]) -> Toolkit | None:
    """What a build that states no CUDA still shows: no toolkit before 12 could write sm_120."""
    newest = max((Arch.parse(arch).capability for arch in sass), default=None)
    releases = sorted(map(Release.parse, load_facts("toolkits")["targets"]))
    return next((Toolkit(r.major) for r in releases if newest in toolkit_targets(r)), None)


def predates(toolkit: Toolkit, gpu: Capability) -> bool:
    """Whether the toolkit is too old to write machine code that runs on this GPU."""
    has_dropped = gpu_fault(toolkit, gpu) is not None
    return is_in_table(toolkit.oldest) and not has_dropped and not _can_target(toolkit.newest, gpu)


def _can_target(release: Release, gpu: Capability) -> bool:
    return any(Arch(False, built).runs_on(gpu, release) for built in toolkit_targets(release))


def _rule_on_ptx(what: str, toolkit: Toolkit | None, driver: Driver) -> Ruling:
    if toolkit and toolkit.oldest > driver.cuda:
        needs = _needs(toolkit.oldest, driver)
        return Ruling(Verdict.FAILS, f"{what}, and PTX from CUDA {toolkit} {needs}")
    if toolkit is None or toolkit.newest > driver.cuda:
        doubt = "and the toolkit that wrote it may be newer than the driver"
        return Ruling(Verdict.UNKNOWN, f"{what}, {doubt}")
    return Ruling(Verdict.JIT, f"{what}, which the driver compiles on first use")


def _needs(cuda: Release, driver: Driver) -> str:
    first = first_driver(cuda)
    wanted = f"driver {first} or newer" if first else f"a driver for CUDA {cuda}"
    present = f"driver {driver.version}" if driver.version else "the target's driver"
    return f"needs {wanted} ({present} supports CUDA {driver.cuda})"
