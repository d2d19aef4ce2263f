"""The builds that a lock's pins turn out to mean, and the pins that stay open."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from envforge.compat.environment import Gap
from envforge.compat.violations import Doubt
from envforge.lock.listing import Pin
from envforge.matrix.measurement import Measurement
from envforge.matrix.siblings import build_of
from envforge.model.package import Package
from envforge.model.roles import project_name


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


@dataclass
class Builds:
    """compat's `LockTraits` explains the fields that have no comment."""

    packages: list[Package] = field(default_factory=list)  # to be judged together
    gaps: list[Gap] = field(default_factory=list)
    stand_ins: list[Package] = field(default_factory=list)
    without_metadata: list[Package] = field(default_factory=list)
    unpinned: list[str] = field(default_factory=list)
    harmless: list[Package] = field(default_factory=list)
    specimens: list[Package] = field(default_factory=list)  # a build of each unpinned harmless one
    second_choices: int = 0  # pins for which another Python would get a better file
    wanted: list[Pin] = field(default_factory=list)  # the pins that a look-up could settle

    def leave_open(self, package: Package, reason: Doubt, *candidates: Package) -> None:
        self.gaps.append(Gap(package, reason, candidates))
        self._add_by_name(package)

    def add_harmless(self, package: Package, *specimens: Package) -> None:
        self.harmless.append(package)
        self.specimens += specimens
        self._add_by_name(package)

    def _add_by_name(self, package: Package) -> None:
        """A version alone still shows a bad pair, or a toolkit that dropped the GPU."""
        if package.version:
            self.packages.append(package)
        else:
            self.unpinned.append(project_name(package.name))

    def __add__(self, other: "Builds") -> "Builds":
        return Builds(**{name: own + vars(other)[name] for name, own in vars(self).items()})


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
