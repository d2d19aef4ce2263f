"""Reading a built wheel for what it must hold: code for the GPUs, and no newer glibc."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from envforge.matrix.measure import measure
from envforge.model.archs import best_arch
from envforge.model.package import Package
from envforge.model.release import Release
from envforge.model.target import Target

_GLIBC = re.compile(r"GLIBC_(\d+\.\d+)")


@dataclass(frozen=True, kw_only=True)
class Proof:
    sass: tuple[str, ...]
    glibc: Release | None  # the newest that any of its files needs
    faults: tuple[str, ...]


def prove(wheel: Path, source: Package, target: Target, *, needs_kernels: bool) -> Proof:
    built = Package(manager="pip", name=source.name, version=source.version, url=wheel.as_uri())
    found = measure(built, lambda size: None, full=True)
    faults = []
    if found.has_kernels:
        code = {"it": found.sass + found.ptx, **found.narrower_libraries}
        faults += [
            f"{holder} has no machine code for {gpu}, only {', '.join(archs)}"
            for gpu in target.gpus
            for holder, archs in code.items()
            if not best_arch(filter(_is_sass, archs), gpu.capability, None)
        ]
    elif needs_kernels and target.gpus:
        faults.append("it has no GPU code")
    glibc, file = max(_glibc_needs(wheel), default=(None, ""))
    if glibc and glibc > target.glibc:
        faults.append(f"{file} needs glibc {glibc}, but the target has {target.glibc}")
    return Proof(sass=found.sass, glibc=glibc, faults=tuple(faults))


def _is_sass(arch: str) -> bool:
    return arch.startswith("sm_")


def _glibc_needs(wheel: Path) -> Iterator[tuple[Release, str]]:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                if member.read(4) != b"\x7fELF":
                    continue
                member.seek(0)
                # Seeking back in a zip member unpacks it again each time.
                with tempfile.TemporaryFile() as file:
                    shutil.copyfileobj(member, file)
                    try:
                        versions = list(_needed_versions(ELFFile(file)))
                    except ELFError:
                        continue  # data that only starts like a library; no loader takes it
            matches = filter(None, map(_GLIBC.match, versions))
            yield from ((Release.parse(match[1]), name) for match in matches)


def _needed_versions(elf: ELFFile) -> Iterator[str]:
    for section in elf.iter_sections():
        if isinstance(section, GNUVerNeedSection):
            for _, versions in section.iter_versions():
                yield from (version.name for version in versions)
