"""Building a lock's sources into a prefix: from the wheel cache, or else by their scripts."""

import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from envforge.build.origin import Origin
from envforge.build.proof import Proof, prove
from envforge.build.script import script_name
from envforge.build.sources import fetch_source, folder_digest
from envforge.build.stamp import Stamp, read_stamp, short_digest
from envforge.build.steps import ScriptRunner
from envforge.errors import InputError, OutsideError
from envforge.matrix.fatbin import CorruptBinary
from envforge.model.lock import SCRIPTS_FOLDER, Lock
from envforge.model.package import Package, normalize
from envforge.model.roles import project_name
from envforge.system.cache import read_entry, write_entry
from envforge.system.disk import exclusive
from envforge.system.files import read_text
from envforge.system.settings import Settings

Progress = Callable[[str], None]
Status = Literal["built", "cached", "present"]


@dataclass(frozen=True, kw_only=True)
class BuildOutcome:
    name: str
    version: str
    status: Status  # compiled now; installed from the cache; or in the prefix already
    wheel: Path
    log: Path
    sass: tuple[str, ...]
    glibc: str | None
    seconds: float

    def __str__(self) -> str:
        how = {
            "built": f"compiled in {self.seconds:.0f} s",
            "cached": "installed from the cache",
            "present": "already installed",
        }[self.status]
        return f"{self.name} {self.version}: {how}, {', '.join(self.sass) or 'no GPU code'}"

    def to_json(self) -> dict[str, object]:
        return {**vars(self), "wheel": str(self.wheel), "log": str(self.log)}


def run_builds(
    settings: Settings,
    lock: Lock,
    folder: Path,
    prefix: Path,
    *,
    only: Sequence[str] = (),
    offline: bool = False,
    fetched: Path | None = None,
    progress: Progress,
) -> list[BuildOutcome]:
    sources = select_builds(lock, only)
    prefix = prefix.resolve()
    if sources and not (prefix / "bin" / "python").is_file():
        raise InputError(
            f"{prefix} is not an environment: it has no bin/python.",
            "Create it with `envforge install`, which runs the builds too.",
        )
    # Every script is read before the first long compile starts.
    jobs = [_Job(settings, lock, source, folder, prefix, progress) for source in sources]
    return [job.run(offline, fetched) for job in jobs]


def select_builds(lock: Lock, only: Sequence[str] = ()) -> list[Package]:
    known = {project_name(source.name): source for source in lock.source_builds}
    wanted = {project_name(name) for name in only}
    if unknown := sorted(wanted - known.keys()):
        raise InputError(
            f"The lock builds no {', '.join(unknown)} from source.",
            f"It builds {', '.join(known)}." if known else "Resolve again with --build NAME.",
        )
    return [source for name, source in known.items() if name in wanted or not only]


class _Job:
    def __init__(
        self,
        settings: Settings,
        lock: Lock,
        source: Package,
        folder: Path,
        prefix: Path,
        progress: Progress,
    ) -> None:
        if lock.target is None:
            raise InputError("The lock names no target.", "Write it again with `envforge resolve`.")
        self._lock, self._target, self._source = lock, lock.target, source
        self._origin = Origin.of(source)
        self._name = normalize(source.name)
        self._settings, self._prefix, self._progress = settings, prefix, progress
        script = (folder / SCRIPTS_FOLDER / script_name(source)).absolute()
        if not script.is_file():
            raise InputError(
                f"{script} is missing.",
                "Keep build/ beside the lock, or write both again with `envforge resolve`.",
            )
        self._stamp = read_stamp(read_text(script), script, source)
        self._log = prefix / "var" / "log" / "envforge" / f"{self._name}.log"
        self._receipt = prefix / "var" / "lib" / "envforge" / f"{self._name}.json"
        self._runner = ScriptRunner(settings, self._name, script, prefix, self._log, progress)

    def run(self, offline: bool, fetched: Path | None) -> BuildOutcome:
        began = time.monotonic()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        is_folder = self._origin.folder is not None
        content = folder_digest(fetch_source(self._settings, self._source)) if is_folder else None
        key = wheel_key(self._lock, self._stamp, self._runner.run("check"), content)
        entry = self._settings.cache_dir("wheels", f"{self._name}-{self._source.version}-{key}")
        status: Status = "present"
        receipt = read_entry(self._receipt)
        if not self._is_installed(receipt, entry):
            self._receipt.unlink(missing_ok=True)
            waiting = f"Waiting for another envforge that is building {self._source}"
            with exclusive(entry.with_name(f".{entry.name}.lock"), lambda: self._progress(waiting)):
                self._log.write_bytes(b"")  # not before: another run may be writing it
                cached = self._cached(entry)
                status = "cached" if cached else "built"
                wheel, proof = cached or self._build(entry, offline, fetched)
            self._progress(f"Installing and testing {self._source}")
            self._runner.run("install", ENVFORGE_WHEEL_DIR=entry)
            glibc = str(proof.glibc) if proof.glibc else None
            receipt = {"wheel": str(wheel), "sass": proof.sass, "glibc": glibc}
            write_entry(self._receipt, receipt)
        return BuildOutcome(
            name=self._name,
            version=self._source.version,
            status=status,
            wheel=Path(receipt["wheel"]),
            log=self._log,
            sass=tuple(receipt["sass"]),
            glibc=receipt["glibc"],
            seconds=round(time.monotonic() - began, 1),
        )

    def _is_installed(self, receipt: object, entry: Path) -> bool:
        """The receipt says that the tests passed; pip's record, that nothing replaced it since."""
        if not (isinstance(receipt, dict) and receipt.keys() == {"wheel", "sass", "glibc"}):
            return False
        stem = "-".join(Path(receipt["wheel"]).name.split("-")[:2])
        records = self._prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json")
        ours = (r for r in records if normalize(r.parent.stem) == normalize(stem))
        key = entry.name.rpartition("-")[2]
        return key in receipt["wheel"] and any(key in record.read_text() for record in ours)

    def _cached(self, entry: Path) -> tuple[Path, Proof] | None:
        for wheel in entry.glob("*.whl"):
            try:
                return wheel, self._proved(wheel)
            except CorruptBinary:
                self._progress(f"The cached wheel of {self._source} is damaged")
        return None

    def _build(self, entry: Path, offline: bool, fetched: Path | None) -> tuple[Path, Proof]:
        source = fetch_source(self._settings, self._source, fetched, offline=offline)
        self._progress(f"Compiling {self._source}; the log is {self._log}")
        partial = entry.with_name(f".{entry.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            self._runner.run("wheel", ENVFORGE_SOURCE=source, ENVFORGE_WHEEL_DIR=partial)
            (wheel,) = partial.glob("*.whl")
            proof = self._proved(wheel)
            shutil.rmtree(entry, ignore_errors=True)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return entry / wheel.name, proof

    def _proved(self, wheel: Path) -> Proof:
        proof = prove(wheel, self._source, self._target, needs_kernels=self._stamp.needs_kernels)
        if proof.faults:
            is_too_new = proof.glibc is not None and proof.glibc > self._target.glibc
            raise OutsideError(
                f"{self._source} was compiled, but is not installed: {'; '.join(proof.faults)}.",
                "Build on a machine with the target's glibc, or resolve with --toolchain conda."
                if is_too_new and len(proof.faults) == 1
                else "Give it a recipe that sets its GPU list (docs/recipes.md).",
                f"The log is {self._log}.",
            )
        return proof


def wheel_key(lock: Lock, stamp: Stamp, toolchain: Sequence[str], content: str | None) -> str:
    """Changes with all that affects the wheel. `toolchain` is what the script found."""
    assert lock.target is not None
    bound = sorted(
        (package.name, package.version, package.sha256 or package.build)
        for package in lock.packages
        if normalize(package.name) in stamp.links or re.match("sysroot_", package.name)
    )
    return short_digest([stamp.source, content, stamp.steps, bound, toolchain, lock.target.glibc])
