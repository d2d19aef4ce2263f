"""Addresses, and the two ways in which fetching one fails."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from envforge.errors import OutsideError
from envforge.system.credentials import redact


class Unreachable(OutsideError):
    """A server gave no usable answer; trying again later may work."""


class Unavailable(OutsideError):
    """A file is missing or forbidden."""

    def __init__(self, message: str, *hints: str, status: int | None = None) -> None:
        super().__init__(message, *hints)
        self.status = status


def local_path(location: str) -> Path | None:
    if location.startswith("file:"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(location)


def denied(url: str, status: int) -> Unreachable:
    return Unreachable(
        f"Cannot read {redact(url)}: it answered HTTP {status}.",
        "Check your credentials: in the URL, in ~/.netrc or in the site's conda or pip settings.",
    )


def unreachable(url: str, cause: str) -> Unreachable:
    return Unreachable(
        f"Cannot reach {redact(url)} ({redact(cause)}).",
        "Check the address, your network, proxy and CA bundle; "
        "or pass --offline to use only the cache.",
    )
