"""CUDA toolkits, and the GPUs that each can compile for."""

from functools import cache
from typing import NamedTuple, Self

from envforge.data import load_facts
from envforge.model.target import Capability, Release


class Toolkit(NamedTuple):
    """Many packages name only the major version of the CUDA that built them."""

    major: int
    minor: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        major, *rest = text.split(".")
        return cls(int(major), int(rest[0]) if rest else None)

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"

    @property
    def oldest(self) -> Release:
        return Release(self.major, self.minor or 0)

    @property
    def newest(self) -> Release:
        return Release(self.major, 99 if self.minor is None else self.minor)


@cache
def toolkit_targets(release: Release) -> tuple[Capability, ...]:
    rows = {Release.parse(key): row for key, row in load_facts("toolkits")["targets"].items()}
    first = max((key for key in rows if key <= release), default=min(rows))
    return tuple(Capability(*divmod(number, 10)) for number in rows[first])


def is_in_table(release: Release) -> bool:
    newest = Release.parse(load_facts("toolkits")["newest"])
    return release <= newest
