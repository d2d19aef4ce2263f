"""What a build needs of its neighbours, beyond what its metadata says."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from envforge.data import load_facts
from envforge.model.package import Package, normalize, requirement_name, version_key
from envforge.model.profile import profile_of
from envforge.model.release import Release
from envforge.model.roles import Role, listed, project_name


@dataclass(frozen=True)
class Need:
    other: str  # a project name
    versions: str  # a specifier that conda and pip read alike
    reason: str
    install: bool = False
    soft: bool = False
    from_pip: bool = False

    def allows(self, version: str) -> bool:
        return _contains(self.versions, version)


class ConflictKind(Enum):
    TORCH_VERSION = auto()  # the first three: how an extension does not fit the torch beside it
    TORCH_CUDA = auto()
    TORCH_ABI = auto()
    MISSING_TORCH = auto()  # an extension that does not declare its torch, and has none
    TWO_TORCHES = auto()
    UNMET_NEED = auto()  # a known bad pair, or an NVRTC too new for the driver
    OTHER = auto()  # the solver's own reasons to pass over a build


@dataclass(frozen=True)
class Conflict:
    """`package` cannot work beside `other`, or without the package that `need` names."""

    package: Package
    other: Package | None
    reason: str
    need: Need | None = None
    kind: ConflictKind = ConflictKind.OTHER

    @property
    def is_misfit(self) -> bool:
        kinds = (ConflictKind.TORCH_VERSION, ConflictKind.TORCH_CUDA, ConflictKind.TORCH_ABI)
        return self.kind in kinds


@cache
def _contains(specifier: str, version: str) -> bool:
    return SpecifierSet(specifier).contains(version_key(version), prereleases=True)


@cache
def _pairs_by_name() -> dict[str, list[dict[str, Any]]]:
    by_name: dict[str, list[dict[str, Any]]] = {}
    for pair in load_facts("pairs")["pair"]:
        for name in pair["packages"]:
            by_name.setdefault(name, []).append(pair)
    return by_name


def has_known_pairs(name: str) -> bool:
    return normalize(name) in _pairs_by_name()


def needs_of(package: Package, driver_cuda: Release | None) -> Iterator[Need]:
    for pair in _pairs_by_name().get(normalize(package.name), ()):
        only = pair.get("only")
        if only and ("manylinux" not in package.filename or ("gpu" in only and not driver_cuda)):
            continue
        if _contains(pair["versions"], package.version) and not _declares_sound(package, pair):
            version = version_key(package.version)
            versions = pair["needs"].format(series=f"{version.major}.{version.minor}")
            flags = {key: key in pair for key in ("install", "soft", "from_pip")}
            yield Need(pair["other"], versions, pair["reason"], **flags)
    profile = profile_of(package)
    if driver_cuda and profile.role is Role.RUNTIME_COMPILED and profile.uses_cuda:
        yield from _nvrtc_needs(package, driver_cuda)
    if package.manager == "pip" and not all(map(_is_valid_requirement, package.depends)):
        yield Need("pip", "<24.1", "pip 24.1 and later refuse to install its outdated metadata")


def unmet_needs(packages: Iterable[Package], driver_cuda: Release | None) -> Iterator[Conflict]:
    # pip installs last, so its copy of a project is the one that counts.
    ordered = sorted(packages, key=lambda package: package.manager == "pip")
    by_project = {project_name(package.name): package for package in ordered}
    for package in ordered:
        for need in needs_of(package, driver_cuda):
            other = by_project.get(need.other)
            other = None if other and need.from_pip and other.manager != "pip" else other
            if (other and not need.allows(other.version)) or (not other and need.install):
                beside = f", not {other.version}" if other else ""
                wanted = f"{need.other}{need.versions}{beside}"
                reason = f"{package.name} {package.version} needs {wanted}: {need.reason}"
                yield Conflict(package, other, reason, need, ConflictKind.UNMET_NEED)


def two_mpis(packages: Sequence[Package]) -> Iterator[Conflict]:
    mpis = [package for package in packages if package.name in listed().mpi]
    for wheel in (package for package in mpis if package.manager == "pip"):
        for conda in (package for package in mpis if package.manager == "conda"):
            reason = f"there are two MPIs: pip's {wheel} overwrites mpirun and libmpi of {conda}"
            yield Conflict(conda, wheel, reason, Need(wheel.name, "<0", reason))


def _declares_sound(package: Package, pair: dict[str, Any]) -> bool:
    sound_from = pair.get("unless_declared_from")
    declared = (text for text in package.depends if requirement_name(text) == pair["other"])
    bounds = (re.search(r"(?:>=|=|\s)(\d[\d.]*\d)", text) for text in declared)
    return bool(sound_from) and any(
        bound and version_key(bound[1]) >= version_key(str(sound_from)) for bound in bounds
    )


def _nvrtc_needs(package: Package, cuda: Release) -> Iterator[Need]:
    names = ["cuda-version", "cuda-nvrtc", "cudatoolkit"]
    if package.manager == "pip":
        names = [name for name in sorted(package.dependency_names) if "nvrtc" in name]
    for name in names:
        reason = f"it writes PTX at run time, and the driver reads none newer than CUDA {cuda}"
        yield Need(name, f"<{cuda.major}.{cuda.minor + 1}", reason)


@cache
def _is_valid_requirement(text: str) -> bool:
    # Only these forms have been outlawed, and parsing every requirement is slow.
    if not re.search(r"[<>~]=?\s*[\d.]*(\*|\+|[a-z-])|\d\s*[<>]", text.partition(";")[0]):
        return True
    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True
