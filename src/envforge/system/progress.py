"""How the lower layers tell of their progress, since only cli/ prints."""

from collections.abc import Callable

Progress = Callable[[str], None]


def quiet(_message: str) -> None:
    """For callers that want no progress."""
