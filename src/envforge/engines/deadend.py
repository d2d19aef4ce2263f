"""A solver's failure, before it has been explained."""

import re

from envforge.model.package import Manager


class DeadEnd(Exception):
    """`detail` is the solver's own text."""

    def __init__(self, manager: Manager, detail: str) -> None:
        super().__init__(detail)
        self.manager = manager
        self.detail = detail

    @property
    def is_missing_project(self) -> bool:
        """No other choice of versions would help."""
        return re.search(r"was not found in the .* and you require", self.detail) is not None


def gave_up(manager: Manager) -> DeadEnd:
    return DeadEnd(
        manager,
        "Every build that was tried is unfit for the target, and the search has reached its limit. "
        "What it measured is cached, so running it again goes on from here.",
    )
