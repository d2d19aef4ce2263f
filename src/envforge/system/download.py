"""TRANSITIONAL: use `settings.http`."""

from typing import IO

from envforge.system.http import ByteCounter
from envforge.system.settings import ambient

__all__ = ["ByteCounter", "download", "open_remote"]


def download(url: str, count: ByteCounter) -> IO[bytes]:
    return ambient().http.download(url, count)


def open_remote(url: str, count: ByteCounter) -> IO[bytes]:
    return ambient().http.open(url, count)
