"""Whether the processor, glibc and libstdc++ suit the environment's binaries."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from shlex import quote

from packaging.version import Version

from envforge.diagnose.doctor.finding import Diagnosis, Finding, listing
from envforge.diagnose.doctor.subject import Subject, is_assumed
from envforge.hardware.detection import detect_host
from envforge.matrix.elf import defined_versions
from envforge.model.package import version_key
from envforge.model.release import Release
from envforge.model.target import Target

_GLIBC = re.compile(r"GLIBC_(\d+\.\d+)")
_LIBSTDCXX = "libstdc++.so.6"
_PLATFORMS = {"EM_X86_64": "linux-64", "EM_AARCH64": "linux-aarch64"}


def check_platform(subject: Subject, target: Target) -> Iterator[Finding]:
    """The majority decides, since some wheels carry tools for other processors."""
    machines = Counter(one.machine for found in subject.binaries.values() for one in found)
    built = _PLATFORMS.get(machines.most_common(1)[0][0]) if machines else None
    # linux-64 is only the default, but a card that implies Arm comes with no other processor.
    is_guess = is_assumed(target, "--platform") and target.platform == "linux-64"
    if built not in (None, target.platform) and not is_guess:
        yield Finding(
            code="wrong-platform",
            cause=f"The environment's binaries are for {built}, and cannot run on the target, "
            f"which is {target.platform}.",
            advice="Lock for the target, and install on it",
            command=subject.relock_command(target),
        )


def check_glibc(subject: Subject, target: Target) -> Diagnosis:
    """A default glibc is only a guess, so a need that this machine meets is just a note."""
    needs = [
        (Release.parse(glibc[1]), installed.package.name, binary.path.name)
        for installed, binaries in subject.binaries.items()
        for binary in binaries
        for _, version in binary.version_needs
        if (glibc := _GLIBC.match(version))
    ]
    unmet = sorted((need for need in needs if need[0] > target.glibc), reverse=True)
    if not unmet:
        return Diagnosis()
    needed, package, file = unmet[0]
    others = [name for _, name, _ in unmet if name != package]
    cause = f"{file} in {package} needs GLIBC_{needed}, but the target has glibc {target.glibc}."
    cause += f" Also too new: {listing(others)}." if others else ""
    if is_assumed(target, "--glibc") and needed <= (detect_host().glibc or target.glibc):
        return Diagnosis(notes=[f"It needs glibc {needed}; pass --glibc to check the target's."])
    finding = Finding(
        code="glibc-too-old",
        cause=cause,
        advice="No environment can replace glibc, so lock builds that fit it",
        command=subject.relock_command(target),
    )
    return Diagnosis([finding])


def check_libstdcxx(subject: Subject) -> Iterator[Finding]:
    versions_of = cache(defined_versions)
    unmet: defaultdict[Path, list[tuple[str, str, str]]] = defaultdict(list)
    for installed, binaries in subject.binaries.items():
        for binary in binaries:
            needs = [version for name, version in binary.version_needs if name == _LIBSTDCXX]
            found = subject.locate(_LIBSTDCXX, binary) if needs else None
            if found is None:
                continue
            library = Path(os.path.realpath(found.parent)) / found.name
            defined = versions_of(library)
            for version in needs:
                if defined is not None and version not in defined:
                    unmet[library].append((version, installed.package.name, binary.path.name))
    for library, lacks in unmet.items():
        version, package, file = max(lacks, key=lambda lack: _order(lack[0]))
        family = version.partition("_")[0]
        newest = max((v for v in versions_of(library) or () if family in v), key=_order, default="")
        has = f"stops at {newest}" if newest else "does not have it"
        others = [name for _, name, _ in lacks if name != package]
        also = f" Likewise: {listing(others)}." if others else ""
        advice, command = _libstdcxx_fix(subject, library)
        yield Finding(
            code="libstdcxx-too-old",
            cause=f"{file} in {package} needs {version}, but {library}, which it would load, "
            f"{has}.{also}",
            advice=advice,
            command=command,
        )


def _order(version: str) -> tuple[bool, Version]:
    family, _, number = version.partition("_")
    return family == "GLIBCXX", version_key(number)


def _libstdcxx_fix(subject: Subject, library: Path) -> tuple[str, str]:
    on_path = (Path(os.path.realpath(f)) for f in subject.search_path("LD_LIBRARY_PATH"))
    if library.parent in on_path and not subject.holds(library):
        return "LD_LIBRARY_PATH puts it first; clear that", "unset LD_LIBRARY_PATH"
    if subject.holds(library):
        return "Update it", subject.install_command("conda", "conda-forge::libstdcxx-ng>=13")
    folder = quote(f"{subject.prefix.path}-libstdcxx")
    return (
        "Load a newer gcc module, or put a newer libstdc++ first",
        f"conda create -p {folder} conda-forge::libstdcxx && export LD_LIBRARY_PATH={folder}/lib",
    )
