"""The matrix's verdicts, with the installed files as their evidence."""

import mmap
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from envforge.diagnose.doctor.finding import Diagnosis, Finding, listing
from envforge.diagnose.doctor.subject import Subject, is_assumed
from envforge.matrix.environment import judge_environment
from envforge.matrix.fatbin import MAGIC, CorruptBinary
from envforge.matrix.installed import Installed, measure_installed
from envforge.matrix.judge import CPU_BUILD, Judge
from envforge.matrix.measurement import Measurement
from envforge.matrix.measurer import Measurer
from envforge.matrix.pairs import Conflict
from envforge.matrix.report import Report, Result
from envforge.matrix.store import Matrix
from envforge.matrix.verdict import Verdict
from envforge.model.package import Package
from envforge.model.policy import Policy
from envforge.model.profile import kernel_holder, profile_of
from envforge.model.release import Release
from envforge.model.roles import Role, conda_name, listed
from envforge.model.target import Gpu, Target

_ANY_DRIVER = Release(99, 0)
_GPU_OR_TORCH = re.compile(r"libcud(a|art)[.-]|libnvrtc|libc10|libtorch")
_SMALL_FILE = 4 << 20


class InstalledMatrix(Matrix):
    """Measures each package from its files when it is first asked about, and stores nothing."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.damage: dict[Package, str] = {}
        self._subject = subject
        self._installed = {one.package: one for one in subject.in_use}
        self._measured: dict[Package, Measurement | None] = {}

    def find(self, package: Package) -> Measurement | None:
        if package not in self._measured:
            self._measured[package] = self._measure(self._installed[package])
        return self._measured[package]

    def siblings(self, package: Package, *, bundled_only: bool = False) -> list[Measurement]:
        return []

    def _measure(self, installed: Installed) -> Measurement | None:
        package, role = installed.package, profile_of(installed.package).role
        if role in (Role.TOOLKIT_TOOL, Role.TOOLKIT_LIBRARY):
            return None
        if package.name in listed().follows_toolkit or package.platform == "noarch":
            return None
        if role is Role.OTHER and not self._may_hold_gpu_code(installed):
            installed = replace(installed, files=())
        try:
            measured = measure_installed(installed)
        except (CorruptBinary, OSError) as error:
            self.damage[package] = str(error)
            return None
        # With its libraries gone, a CUDA build must not pass for a CPU one.
        is_hollow = role is not Role.OTHER and not installed.binaries and measured.cuda
        return None if is_hollow and not kernel_holder(package) else measured

    def _may_hold_gpu_code(self, installed: Installed) -> bool:
        binaries = self._subject.binaries[installed]
        if any(b.has_kernels or any(map(_GPU_OR_TORCH.match, b.needed)) for b in binaries):
            return True
        return any(map(_is_small_with_kernels, installed.binaries))


class _InstalledMeasurer(Measurer):
    def __init__(self, matrix: InstalledMatrix) -> None:
        super().__init__(matrix, offline=True)
        self._damage = matrix.damage

    def measure_missing(self, packages: Iterable[Package]) -> None:
        """Nothing is missing: the matrix measures as it is asked."""

    def failure(self, package: Package) -> str | None:
        if profile_of(package).role is Role.OTHER and package not in self._damage:
            return None
        return self._damage.get(package, "its libraries are missing").rstrip(".")


def _is_small_with_kernels(path: Path) -> bool:
    try:
        if not 0 < path.stat().st_size < _SMALL_FILE:
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return data.find(MAGIC) >= 0
    except OSError:
        return False


class Builds:
    """One environment's builds against one target."""

    def __init__(
        self, subject: Subject, matrix: InstalledMatrix, target: Target, policy: Policy
    ) -> None:
        self._subject, self._matrix, self._target, self._policy = subject, matrix, target, policy
        # Judged again without the driver, to tell its faults from those of the GPU code.
        unlimited = replace(target, cuda=_ANY_DRIVER, driver=None) if target.gpus else target
        self._with_any_driver = self._judge(unlimited)
        self._with_driver = self._judge(target)
        self._knows_driver = not is_assumed(target, "--driver")
        self.report = self._with_driver if self._knows_driver else self._with_any_driver

    def _judge(self, target: Target) -> Report:
        judge = Judge(target, self._policy, _InstalledMeasurer(self._matrix))
        return judge_environment(judge, [one.package for one in self._subject.in_use])

    @property
    def misfits(self) -> dict[Package, Conflict]:
        """Extensions that, by their metadata or their imports' names, do not fit the torch."""
        return {c.package: c for c in self._with_any_driver.conflicts if c.is_misfit}

    def diagnosis(self) -> Diagnosis:
        findings = [*self._damaged(), *self._code_faults(), *self._pairs()]
        notes = [*self.report.warnings, *self._unknown()]
        skipped = []
        if self._knows_driver:
            findings += self._driver_faults()
        else:
            skipped.append("The driver's version: pass --driver or --cuda.")
            notes += [f"With an old driver: {fault.cause}" for fault in self._driver_faults()]
        return Diagnosis(findings, [*notes, *self.report.notes], skipped)

    def _finding(self, code: str, cause: str, advice: str) -> Finding:
        command = self._subject.relock_command(self._target)
        return Finding(code=code, cause=cause, advice=advice, command=command)

    def _damaged(self) -> Iterator[Finding]:
        for package, damage in self._matrix.damage.items():
            yield self._finding("damaged-package", f"{package}: {damage}", "Install it again")

    def _code_faults(self) -> Iterator[Finding]:
        groups: defaultdict[tuple[str, Gpu | None], list[Result]] = defaultdict(list)
        for result in self._with_any_driver.refused:
            if result.reason == CPU_BUILD.reason:
                groups["cpu-build", None].append(result)
            else:
                code = "ptx-only" if result.verdict is Verdict.JIT else "missing-gpu-code"
                groups[code, result.gpu].append(result)
        for (code, gpu), results in groups.items():
            advice = "Lock builds that have code for the GPU"
            if code == "ptx-only":
                advice = "Accept a slow start with --allow-jit, or lock builds with machine code"
            yield self._finding(code, _summary(results, f" on {gpu}" if gpu else ""), advice)

    def _driver_faults(self) -> Iterator[Finding]:
        hopeless = {
            (result.package, result.gpu)
            for result in self._with_any_driver.results
            if result.verdict is Verdict.FAILS
        }
        results = [
            result
            for result in self._with_driver.results
            if result.verdict is Verdict.FAILS and (result.package, result.gpu) not in hopeless
        ]
        advice = "Update the driver, or lock builds for this one"
        if results:
            yield self._finding("driver-too-old", _summary(results, ""), advice)
        explained = {result.package for result in results}
        known = set(self._with_any_driver.conflicts)
        for conflict in self._with_driver.conflicts:
            if conflict not in known and conflict.package not in explained:
                explained.add(conflict.package)
                yield self._finding("ptx-newer-than-driver", f"{conflict.reason}.", advice)

    def _pairs(self) -> Iterator[Finding]:
        for conflict in self._with_any_driver.conflicts:
            need = conflict.need
            # What pip refuses to install is no fault once it is installed.
            if need is None or conflict.is_misfit or need.other == "pip":
                continue
            if conflict.other is None and self._subject.prefix.sees_base_packages:
                continue
            manager = (conflict.other or conflict.package).manager
            name = conda_name(need.other) if manager == "conda" else need.other
            yield Finding(
                code="bad-pair",
                cause=f"{conflict.reason}.",
                advice=f"Install a {need.other} that fits",
                command=self._subject.install_command(manager, f"{name}{need.versions}"),
            )

    def _unknown(self) -> Iterator[str]:
        for result in self.report.unknown:
            yield f"{result.package} could not be judged: {result.reason}."


def _summary(results: list[Result], where: str) -> str:
    first = min(results, key=lambda result: list(Role).index(profile_of(result.package).role))
    holder = kernel_holder(first.package)
    shown = next((r for r in results if kernel_holder(r.package) == first.package.name), first)
    others = [
        result.package.name
        for result in results
        if result.package.name not in (first.package.name, shown.package.name, holder)
    ]
    also = f" Likewise: {listing(others)}." if others else ""
    return f"{shown.package}{where}: {shown.reason}.{also}"
