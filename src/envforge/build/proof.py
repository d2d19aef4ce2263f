"""Reading a built wheel for what it must hold: code for the GPUs, and no newer glibc."""

import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envforge.compat.environment import Environment, SourceBuild
from envforge.compat.evaluate import evaluate
from envforge.compat.evidence import Evidence, Observation
from envforge.compat.violations import Basis
from envforge.matrix.binary import Binary
from envforge.matrix.elf import read_binary
from envforge.matrix.measure import measure_open
from envforge.model.package import Package
from envforge.model.policy import Policy
from envforge.model.release import Release
from envforge.model.target import Target
from envforge.report.violations import describe
from envforge.sources.archive import reporting_damage


@dataclass(frozen=True, kw_only=True)
class Proof:
    sass: tuple[str, ...]
    glibc: Release | None  # the newest that any of its files needs
    faults: Sequence[str]  # to show


def prove(wheel: Path, source: Package, target: Target, *, needs_kernels: bool) -> Proof:
    built = Package(manager="pip", name=source.name, version=source.version, url=wheel.as_uri())
    with wheel.open("rb") as file, reporting_damage(wheel.name):
        measured, binaries = measure_open(built, file, whole=True), list(_binaries(wheel))
    evidence = Evidence()
    evidence.add(built, Observation(measured, Basis.MEASURED))
    evidence.binaries[built] = binaries
    alone = Environment((), [SourceBuild(source, wheel=built, needs_kernels=needs_kernels)])
    return Proof(
        sass=measured.sass,
        glibc=max(filter(None, (binary.glibc for binary in binaries)), default=None),
        faults=[describe(error) for error in evaluate(alone, target, evidence, Policy()).errors],
    )


def _binaries(wheel: Path) -> Iterator[Binary]:
    """Each is unpacked first, since seeking back in a zip member unpacks it again each time."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                if member.read(4) != b"\x7fELF":
                    continue
            with tempfile.TemporaryDirectory() as folder:
                yield from filter(None, [read_binary(Path(archive.extract(name, folder)))])
