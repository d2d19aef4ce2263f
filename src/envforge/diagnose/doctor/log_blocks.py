"""A log of any size and encoding as blocks of whole lines, in bounded memory."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, cast

from envforge.errors import InputError

CHUNK_BYTES = 1 << 19
LINES_BEFORE = 8
LINES_AFTER = 8

_LONGEST_LINE = 1 << 14  # longer ones are cut into overlapping pieces
_PIECE_OVERLAP = 1 << 10
_COLOUR = re.compile(rb"(?:\x1b|\\u001b|\\x1b|\\033)\[[0-9;?]{0,40}[A-Za-z]")
_NOT_LOGS = (b"\x7fELF", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"%PDF", b"\x28\xb5\x2f\xfd")


@dataclass(frozen=True)
class Block:
    """`lines[start:stop]` are this block's own; those around them are context."""

    lines: list[bytes]  # with their ends, which include the bare CR of a progress bar
    start: int
    stop: int
    first_number: int

    def line_number(self, index: int) -> int:
        """As an editor counts: only LF begins a new line."""
        return self.first_number + b"".join(self.lines[:index]).count(b"\n")


def read_blocks(file: IO[bytes], name: str) -> Iterator[Block]:
    kept: list[bytes] = []
    start, number, unfinished = 0, 1, b""
    for chunk in _utf8_chunks(file, name):
        text = _plain(unfinished + chunk)
        *whole, unfinished = _split(text) or [b""]
        lines = kept + whole
        stop = max(start, len(lines) - LINES_AFTER)
        block = Block(lines, start, stop, number)
        yield block
        dropped = max(0, stop - LINES_BEFORE)
        kept, start, number = lines[dropped:], stop - dropped, block.line_number(dropped)
    yield Block([*kept, unfinished], start, len(kept) + 1, number)


def _plain(text: bytes) -> bytes:
    if b"\x1b" in text or b"\\" in text:
        text = _COLOUR.sub(b"", text)
    return text if text.isascii() else text.replace("\N{NO-BREAK SPACE}".encode(), b" ")


def _split(text: bytes) -> list[bytes]:
    lines = text.splitlines(keepends=True)
    if max(map(len, lines), default=0) <= _LONGEST_LINE:
        return lines
    return [
        line[at : at + _LONGEST_LINE]
        for line in lines
        for at in range(0, max(1, len(line) - _PIECE_OVERLAP), _LONGEST_LINE - _PIECE_OVERLAP)
    ]


def _utf8_chunks(file: IO[bytes], name: str) -> Iterator[bytes]:
    file = _unpacked(io.BufferedReader(cast(io.RawIOBase, file)))
    first = file.read(CHUNK_BYTES)
    if first.startswith(_NOT_LOGS):
        raise InputError(
            f"{name} is not a text log.",
            "Give the error as text, plain or compressed with gzip, bzip2 or xz.",
        )
    chunks = chain(
        [first.removeprefix(codecs.BOM_UTF8)], iter(partial(file.read, CHUNK_BYTES), b"")
    )
    # A log that was truncated in place starts with NULs, which are no sign of UTF-32.
    encoding = json.detect_encoding(first if any(first[:4]) else b"")
    if encoding.startswith("utf-8"):
        return chunks
    return map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))


def _unpacked(file: "io.BufferedReader[io.RawIOBase]") -> IO[bytes]:
    head = file.peek(6)
    if head.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if re.match(rb"BZh\d1AY", head):
        return bz2.BZ2File(file)
    return lzma.LZMAFile(file) if head.startswith(b"\xfd7zXZ") else file
