"""The builds that a lock's pins turn out to mean, and the pins that stay open."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Self

from envforge.lock.listing import Pin
from envforge.matrix.measurement import Measurement
from envforge.matrix.siblings import build_of
from envforge.matrix.verdict import Verdict
from envforge.model.package import Package, normalize
from envforge.model.profile import profile_of
from envforge.model.roles import Role, listed, project_name, role_of
from envforge.sources.catalogue import tracked_packages

TOOLKIT_PARTS = (Role.TOOLKIT_TOOL, Role.TOOLKIT_LIBRARY)


@dataclass(frozen=True, kw_only=True)
class MatrixBuild(Package):
    """A build known from the matrix, which keeps a source's name but no address."""

    measured_source: str

    @cached_property
    def source(self) -> str:
        return self.measured_source

    @classmethod
    def of(cls, row: Measurement, pin: Pin) -> Self:
        return cls(
            manager=pin.manager,
            name=pin.name,
            version=row.version,
            build=build_of(row.filename),
            url=f"matrix:///{row.platform}/{row.filename}",
            sha256=row.sha256,
            measured_source=row.source,
        )


@dataclass(frozen=True)
class Gap:
    """Why a package cannot be judged by its file, or has no file that would install."""

    package: Package
    reason: str
    verdict: Verdict = Verdict.UNKNOWN
    candidates: tuple[Package, ...] = ()  # the builds that it may be


@dataclass
class Builds:
    packages: list[Package] = field(default_factory=list)  # to be judged together
    gaps: list[Gap] = field(default_factory=list)
    stand_ins: set[Package] = field(default_factory=set)  # what is read from them is inferred
    without_metadata: set[Package] = field(default_factory=set)
    unpinned: set[str] = field(default_factory=set)  # project names
    harmless: list[str] = field(default_factory=list)  # not found, but known to have no GPU code
    specimens: list[Package] = field(default_factory=list)  # a build of each unpinned harmless one
    second_choices: int = 0  # pins for which another Python would get a better file
    wanted: list[Pin] = field(default_factory=list)  # those that a look-up could settle

    def leave_open(self, package: Package, reason: str, *candidates: Package) -> None:
        """A version alone still shows a bad pair, or a toolkit that dropped the GPU."""
        self.gaps.append(Gap(package, reason, candidates=candidates))
        self._add_by_name(package)

    def add_harmless(self, package: Package, *specimens: Package) -> None:
        self.harmless.append(package.name)
        self.specimens += specimens
        self._add_by_name(package)

    def _add_by_name(self, package: Package) -> None:
        if package.version:
            self.packages.append(package)
        else:
            self.unpinned.add(project_name(package.name))

    def __add__(self, other: "Builds") -> "Builds":
        return Builds(
            self.packages + other.packages,
            self.gaps + other.gaps,
            self.stand_ins | other.stand_ins,
            self.without_metadata | other.without_metadata,
            self.unpinned | other.unpinned,
            self.harmless + other.harmless,
            self.specimens + other.specimens,
            self.second_choices + other.second_choices,
            self.wanted + other.wanted,
        )


def as_named(pin: Pin) -> Package:
    """All that the lock itself says."""
    return Package(
        manager=pin.manager,
        name=pin.name,
        version=pin.version,
        build=pin.build,
        depends=pin.depends or (),
    )


def as_unpinned(pin: Pin) -> Package:
    return replace(as_named(pin), version="", build="")


@cache
def is_gpu_name(name: str) -> bool:
    """Whether the name alone shows a package with GPU code that matters."""
    tracked = tracked_packages()
    if (role := role_of(name)) is not Role.OTHER:
        return role is not Role.TOOLKIT_TOOL
    names = {normalize(known) for known in (*tracked.conda, *tracked.pip)}
    return normalize(name) in names or name in listed().asks_for_gpu


def is_named_for_gpu(name: str) -> bool:
    """As onnxruntime-gpu is, which declares no CUDA dependency."""
    return is_gpu_name(name) or bool({"gpu", "cuda"} & set(normalize(name).split("-")))


def shows_gpu(package: Package) -> bool:
    """By its name, its tags or what it depends on."""
    profile = profile_of(package)
    return (
        is_gpu_name(package.name)
        or profile.uses_cuda
        or profile.toolkit is not None
        or any(map(is_gpu_name, package.dependency_names))
    )


def may_hold_gpu_code(file: Package) -> bool:
    """Unlike a pure Python package, which may only depend on one that does."""
    profile = profile_of(file)
    return is_gpu_name(file.name) or profile.uses_cuda or profile.needs_framework
