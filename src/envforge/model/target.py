"""The machine that a lock is made for."""

from dataclasses import dataclass

from envforge.model.platform import Platform
from envforge.model.release import Capability, Release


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
    platform: Platform
    driver: str | None = None
    name: str | None = None
    partition: str | None = None
    assumed: tuple[str, ...] = ()  # one sentence for each default that was filled in
