"""Downloading one large file, going on from wherever an earlier try stopped."""

import re
from collections.abc import Callable
from pathlib import Path

import requests

from envforge.system import network

_PLAIN = {"Accept-Encoding": "identity"}
_CHUNK_BYTES = 1 << 16
_RANGE_NOT_SATISFIABLE = 416


def remote_size(url: str) -> int:
    """0 where the server does not say. A ranged GET, since signed redirects refuse HEAD."""
    try:
        response = network.get(url, {**_PLAIN, "Range": "bytes=0-0"})
    except network.Unavailable as error:
        if error.status == _RANGE_NOT_SATISFIABLE:
            return 0
        raise
    with response:
        header = "Content-Range" if response.status_code == 206 else "Content-Length"
        size = re.search(r"(?:^|/)(\d+)$", response.headers.get(header, ""))
    return int(size[1]) if size else 0


def download_to(url: str, partial: Path, count: Callable[[int], None]) -> None:
    """Complete `partial`. Only cuts that bring the file no further count against the retries."""
    furthest, fruitless = _size(partial), 0
    while not _append_rest(url, partial, count):
        fruitless = 0 if _size(partial) > furthest else fruitless + 1
        furthest = max(furthest, _size(partial))
        if fruitless >= network.retries():
            raise network.unreachable(url, "the download was cut off")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _append_rest(url: str, partial: Path, count: Callable[[int], None]) -> bool:
    start = _size(partial)
    try:
        response = network.get(url, {**_PLAIN, "Range": f"bytes={start}-"} if start else _PLAIN)
    except network.Unavailable as error:
        if error.status != _RANGE_NOT_SATISFIABLE or not start:
            raise
        partial.unlink()
        return False
    with response, partial.open("ab" if response.status_code == 206 else "wb") as file:
        try:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                count(len(chunk))
        except requests.RequestException:
            return False
    return True
