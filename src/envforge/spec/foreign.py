"""Recognising a file that was exported on another platform."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from envforge.model.request import CondaRequirement
from envforge.spec.hints import System, spec_hints

_STATED_PLATFORM = re.compile(r"^#\s*platform:\s*(\w+-\w+)", re.MULTILINE | re.IGNORECASE)
_FEWEST_PINS = 3
_PINNED_SHARE = 0.8


def system_of(name: str, table: Mapping[System, Sequence[str]] | None = None) -> str | None:
    """The one system that installs this package (win, osx or linux), if only one does."""
    for system, patterns in (table or spec_hints().system_packages).items():
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return system
    return None


def exported_on(
    specs: Sequence[CondaRequirement], prefix: str | None, text: str
) -> tuple[str, str] | None:
    """The platform that one file's specs were exported on, and the evidence for it."""
    if stated := _STATED_PLATFORM.search(text):
        return stated[1].lower(), "its header says so"
    pinned = [spec for spec in specs if re.fullmatch(r"(?:==)?\w[^,|]*", spec.version or "")]
    if not prefix and len(pinned) < max(_FEWEST_PINS, _PINNED_SHARE * len(specs)):
        return None
    for spec in pinned:
        if spec.subdir and spec.subdir != "noarch":
            return spec.subdir, f"{spec.name} comes from that folder"
        for platform, marks in spec_hints().platform_marks.items():
            if any(mark in f"{spec.name}={spec.build}" for mark in marks):
                return platform, f"it pins {spec.text}"
    found = _system(pinned, prefix or "")
    if found is None or found[0] == "linux":
        return None
    system, evidence = found
    # Without build strings, only MKL tells an Intel Mac from an Arm one.
    intel = system == "win" or any(spec.name in ("mkl", "intel-openmp") for spec in specs)
    return f"{system}-{'64' if intel else 'arm64'}", evidence


def _system(pinned: Sequence[CondaRequirement], prefix: str) -> tuple[str, str] | None:
    for table in (spec_hints().system_packages, spec_hints().usual_packages):
        found = {system: spec for spec in pinned if (system := system_of(spec.name, table))}
        for system in ("linux", "win", "osx"):
            if system in found:
                return system, f"it pins {found[system].name}"
    # An export of only the names that were asked for is portable, wherever it was made.
    if any(spec.build and "*" not in spec.build for spec in pinned):
        if re.match(r"[A-Za-z]:[\\/]", prefix):
            return "win", "its prefix is a Windows path"
        if prefix.startswith(("/Users/", "/opt/homebrew/", "/Applications/")):
            return "osx", "its prefix is a macOS path"
    return None
