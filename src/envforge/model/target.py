"""The machine that a lock is made for."""

from dataclasses import dataclass
from typing import NamedTuple, Self


class Release(NamedTuple):
    """A `major.minor` number: a CUDA level, a glibc or a Python."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        major, minor, *_ = (*text.split("."), "0")
        return cls(int(major), int(minor))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Capability(Release):
    """A GPU's compute capability."""

    @property
    def arch(self) -> str:
        return f"sm_{self.major}{self.minor}"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Capability

    def __str__(self) -> str:
        arch = self.capability.arch
        return arch if self.name == arch else f"{self.name} ({arch})"


@dataclass(frozen=True, kw_only=True)
class Target:
    """A CPU-only target has no `gpus` and no `cuda`; any other has both."""

    gpus: tuple[Gpu, ...]
    cuda: Release | None  # the highest CUDA that the driver supports
    glibc: Release
    platform: str
    driver: str | None = None
    name: str | None = None
    partition: str | None = None
    assumed: tuple[str, ...] = ()  # one sentence for each default that was filled in
