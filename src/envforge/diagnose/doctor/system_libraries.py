"""Whether the processor and libstdc++ suit the environment's binaries."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from shlex import quote

from packaging.version import Version

from envforge.diagnose.doctor.finding import Finding, listing
from envforge.diagnose.doctor.subject import Subject
from envforge.matrix.elf import defined_versions
from envforge.model.package import version_key
from envforge.model.platform import Platform
from envforge.model.target import Target

_LIBSTDCXX = "libstdc++.so.6"


def check_platform(subject: Subject, target: Target) -> Iterator[Finding]:
    """The majority decides, since some wheels carry tools for other processors."""
    platforms = Counter(one.platform for found in subject.binaries.values() for one in found)
    built = platforms.most_common(1)[0][0] if platforms else None
    # linux-64 is only the default, but a card that implies Arm comes with no other processor.
    is_guess = target.is_assumed("platform") and target.platform is Platform.LINUX_64
    if built not in (None, target.platform) and not is_guess:
        yield Finding(
            code="wrong-platform",
            cause=f"The environment's binaries are for {built}, and cannot run on the target, "
            f"which is {target.platform}.",
            advice="Lock for the target, and install on it",
            command=subject.relock_command(target),
        )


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
