"""Compiler targets such as `sm_90a` or `compute_75`, and the GPUs that each one runs on."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, Self

from envforge.model.release import Capability, Release
from envforge.model.toolkits import toolkit_facts

_ARCH = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


class Arch(NamedTuple):
    is_ptx: bool
    capability: Capability
    suffix: str = ""  # "a": this chip alone; "f": this chip's family

    @classmethod
    @cache
    def parse(cls, text: str) -> Self:
        match = _ARCH.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not a CUDA target such as sm_90 or compute_90")
        return cls(match[1] == "compute", Capability(int(match[2]), int(match[3])), match[4])

    def __str__(self) -> str:
        prefix = "compute" if self.is_ptx else "sm"
        return f"{prefix}_{self.capability.major}{self.capability.minor}{self.suffix}"

    def runs_on(self, gpu: Capability, toolkit: Release | None = None) -> bool:
        built = self.capability
        if built == gpu:
            return True
        if self.suffix == "a" or built > gpu:
            return False
        if self.is_ptx and not self.suffix:
            return True
        if built.major != gpu.major:
            return False
        tegra = toolkit_facts().tegra
        if built in tegra.capabilities:
            return False
        if gpu in tegra.capabilities:
            since = tegra.takes_desktop_code_from.get(gpu)
            return bool(since and toolkit and toolkit >= since)
        return True


def sort_archs(archs: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(archs), key=Arch.parse))


def best_arch(archs: Iterable[str], gpu: Capability, toolkit: Release | None) -> str | None:
    """The newest of `archs` that runs on the GPU: the one that the driver would load."""
    usable = [arch for arch in archs if Arch.parse(arch).runs_on(gpu, toolkit)]
    return max(usable, key=Arch.parse, default=None)
