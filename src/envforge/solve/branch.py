"""The extra conditions under which one attempt at a solve is made."""

from dataclasses import dataclass, replace
from typing import Self

from envforge.engines.failures import Unsolvable
from envforge.model.package import Manager, Package

# Each round measures at least one build, so this bounds the downloads of one attempt.
MAX_ROUNDS = 12
MAX_ROUNDS_UNPRESUMING = 3


@dataclass(frozen=True, kw_only=True)
class Branch:
    conda: frozenset[str] = frozenset()
    conda_limits: frozenset[str] = frozenset()
    pip: frozenset[str] = frozenset()
    pip_limits: frozenset[str] = frozenset()
    toolchain: frozenset[str] = frozenset()  # replaced whole when torch changes
    toolchain_limits: frozenset[str] = frozenset()
    paired: frozenset[Package] = frozenset()  # extensions that torch was moved to suit
    excluded: frozenset[Package] = frozenset()

    def adding(self, **more: frozenset[str] | set[str] | set[Package]) -> Self:
        return replace(self, **{name: getattr(self, name) | items for name, items in more.items()})


def gave_up(manager: Manager) -> Unsolvable:
    return Unsolvable(
        manager,
        "Every build that was tried is unfit for the target, and the search has reached its limit. "
        "What it measured is cached, so running it again goes on from here.",
    )
