"""A remote file that can be read like a local one, fetching only the parts that are read."""

import io
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from envforge.system import network
from envforge.system.cache import cache_dir

if TYPE_CHECKING:
    import requests
    from _typeshed import WriteableBuffer

_FIRST_BLOCK = 1 << 17
_LARGEST_BLOCK = 1 << 22
_PLAIN = {"Accept-Encoding": "identity"}

ByteCounter = Callable[[int], None]


def _body(response: "requests.Response", url: str, count: ByteCounter) -> Iterator[bytes]:
    import requests

    with response:
        try:
            for chunk in response.iter_content(1 << 18):
                count(len(chunk))
                yield chunk
        except requests.RequestException as error:
            raise network.unreachable(url, "the download was cut off") from error


def _spool(response: "requests.Response", url: str, count: ByteCounter) -> IO[bytes]:
    # The cache, because /tmp on a cluster is often small or held in memory.
    folder = cache_dir("downloads")
    folder.mkdir(parents=True, exist_ok=True)
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    file.writelines(_body(response, url, count))
    file.seek(0)
    return file


def _retrying_cuts(fetch: Callable[[], IO[bytes]]) -> IO[bytes]:
    for _ in range(network.retries()):
        try:
            return fetch()
        except network.Unreachable as error:
            if "cut off" not in error.message:
                raise
    return fetch()


def download(url: str, count: ByteCounter) -> IO[bytes]:
    """The whole file, in a temporary file that goes when it is closed."""
    return _retrying_cuts(lambda: _spool(network.get(url, _PLAIN), url, count))


def open_remote(url: str, count: ByteCounter) -> IO[bytes]:
    """Read by range requests, or from a whole download where the server has none."""

    def connect() -> IO[bytes]:
        response = network.get(url, {**_PLAIN, "Range": "bytes=0-0"})
        if response.status_code != 206:
            return _spool(response, url, count)
        size = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
        list(_body(response, url, count))
        if not size:
            return download(url, count)
        return io.BufferedReader(_RangeReader(url, int(size[1]), count))

    return _retrying_cuts(connect)


class _RangeReader(io.RawIOBase):
    def __init__(self, url: str, size: int, count: ByteCounter) -> None:
        self._url = url
        self._size = size
        self._count = count
        self._position = 0
        self._block = b""
        self._block_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._fetch_block()
        view = memoryview(buffer)
        start = self._position - self._block_start
        data = self._block[start : start + len(view)]
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch_block(self) -> None:
        # Blocks grow while reading runs straight on, and start small again after a jump.
        runs_on = self._position == self._block_start + len(self._block)
        length = min(max(2 * len(self._block) * runs_on, _FIRST_BLOCK), _LARGEST_BLOCK)
        start = max(0, min(self._position, self._size - _FIRST_BLOCK))
        end = min(start + length, self._size)

        def fetch() -> IO[bytes]:
            response = network.get(self._url, {**_PLAIN, "Range": f"bytes={start}-{end - 1}"})
            if response.status_code != 206:
                response.close()
                raise network.unreachable(self._url, "it stopped answering range requests")
            block = b"".join(_body(response, self._url, self._count))
            if len(block) != end - start:
                raise network.unreachable(self._url, "the download was cut off")
            return io.BytesIO(block)

        self._block = _retrying_cuts(fetch).read()
        self._block_start = start
