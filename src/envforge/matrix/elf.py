"""The one reader of ELF files: a library's needs, its symbol versions and its symbols."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from envforge.matrix.binary import Binary, Symbols
from envforge.model.platform import PLATFORM_NAMES

_SYMBOL = struct.Struct("<IBxH16x")  # Elf64_Sym: name, binding and type, section
_SECTION = struct.Struct("<4xI56x")  # Elf64_Shdr: type
_DYNAMIC, _DYNSYM, _VERDEF, _VERNEED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
_GLOBAL = 1
_WEAK_VERSION = 2
_DAMAGE = (ELFError, ConstructError, OSError, ValueError, OverflowError, struct.error)


def _section_types(elf: Any) -> list[int]:
    """Only a 64-bit library can be loaded on our targets."""
    if elf.elfclass != 64 or not elf.little_endian:
        return []
    elf.stream.seek(elf["e_shoff"])
    table = elf.stream.read(elf["e_shnum"] * _SECTION.size)
    return [kind for (kind,) in _SECTION.iter_unpack(table)]


def _sections(elf: Any, kind: int) -> list[Any]:
    """pyelftools' own search parses every section, which took most of doctor's time."""
    types = _section_types(elf)
    return [elf.get_section(index) for index, found in enumerate(types) if found == kind]


def _has_kernels(elf: Any) -> bool:
    return bool(_section_types(elf)) and b"fatbin" in elf.get_section(elf.get_shstrndx()).data()


def read_binary(path: Path) -> Binary | None:
    """None for a script, a damaged file, or one that may not be read."""
    with suppress(*_DAMAGE), path.open("rb") as file, ELFFile(file) as elf:
        tags = [tag for section in _sections(elf, _DYNAMIC) for tag in section.iter_tags()]

        def values(kind: str) -> list[str]:
            return [getattr(tag, kind) for tag in tags if tag["d_tag"] == f"DT_{kind.upper()}"]

        runpath = _folders(values("runpath"), path)
        return Binary(
            path=path,
            platform=PLATFORM_NAMES.get(str(elf["e_machine"]).removeprefix("EM_").lower()),
            needed=tuple(values("needed")),
            rpath=() if runpath else _folders(values("rpath"), path),
            runpath=runpath,
            version_needs=tuple(
                (library.name, version.name)
                for section in _sections(elf, _VERNEED)
                for library, versions in section.iter_versions()
                for version in versions
                if not version["vna_flags"] & _WEAK_VERSION
            ),
            has_kernels=_has_kernels(elf),
        )
    return None


def defined_versions(path: Path) -> frozenset[str] | None:
    with suppress(*_DAMAGE), path.open("rb") as file, ELFFile(file) as elf:
        tables = _sections(elf, _VERDEF)
        return frozenset(next(names).name for t in tables for _, names in t.iter_versions())
    return None


def read_symbols(path: Path, prefixes: Iterable[str]) -> Symbols:
    """The table is unpacked here: pyelftools takes over a second for libtorch_cpu's alone."""
    imported, exported, starting = set(), set(), tuple(map(str.encode, prefixes))
    with suppress(*_DAMAGE), path.open("rb") as file, ELFFile(file) as elf:
        for table in _sections(elf, _DYNSYM):
            names = table.stringtable.data()
            for start, info, section in _SYMBOL.iter_unpack(table.data()):
                if not names.startswith(starting, start):
                    continue
                name = names[start : names.index(0, start)].decode(errors="replace")
                if section:
                    exported.add(name)
                elif info >> 4 == _GLOBAL:
                    imported.add(name)
    return Symbols(frozenset(imported), frozenset(exported))


def _folders(entries: list[str], binary: Path) -> tuple[Path, ...]:
    origin = str(binary.parent)
    return tuple(
        Path(folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
        for entry in entries
        for folder in entry.split(":")
        if folder
    )
