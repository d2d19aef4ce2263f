"""Finding known faults in a pasted error, a build log or a job log.

Patterns are slow and logs are large, so a pattern is tried only around a line that holds one of
its anchors, and anchors are sought only in the distinct shapes of a block's lines.
"""

import lzma
import re
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import IO

from envforge.diagnose.doctor.finding import Diagnosis, Finding
from envforge.diagnose.doctor.log_blocks import LINES_AFTER, LINES_BEFORE, Block, read_blocks
from envforge.diagnose.doctor.log_values import with_derived
from envforge.diagnose.doctor.signatures import (
    Signature,
    compiled,
    fill,
    fill_command,
    line_pattern,
    load_signatures,
    shape_of,
)
from envforge.errors import InputError
from envforge.system.credentials import mask
from envforge.system.files import decode_text

_WRAPPED_LINES = 4  # how far to either side a message may run on
_REACH = 400  # characters to either side of a match that are quoted, and searched for details
_MOST_PER_SIGNATURE = 20
# After so many lines of one shape in a row gave the same findings, the block's others are counted
# without being read.
_REPEATS_READ = 70
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(eq=False)
class _Sighting:
    """The matches of one signature that make one finding."""

    signature: Signature
    values: dict[str, str] = field(default_factory=dict)
    quote: str = ""
    line: int = 0
    count: int = 0

    def is_outdone_by(self, values: dict[str, str]) -> bool:
        """Whether the message with these values is the one to show."""
        name = self.signature.highest or ""
        return not self.line or _numbers(values.get(name)) > _numbers(self.values.get(name))

    def is_fault(self, context: dict[str, str]) -> bool:
        known = context | self.values
        harmless, needed = self.signature.harmless_given, self.signature.only_given
        return harmless not in known and (needed is None or needed in known)


def diagnose_log(file: IO[bytes], name: str) -> Diagnosis:
    reader, notes = _Reader(), []
    try:
        for block in read_blocks(file, name):
            reader.read(block)
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        raise InputError(
            f"Cannot read {name} to its end: {error}.",
            "If it is compressed and cut short, unpack what is there and pipe that to --log -.",
        ) from error
    if reader.is_blank:
        notes.append(f"{name} is empty. Errors go to standard error: pipe them with 2>&1.")
    return Diagnosis(reader.findings(), notes)


@dataclass
class _Passage:
    """The lines around one line, without the prefixes that launchers and loggers add."""

    lines: list[bytes]
    index: int

    def _span(self, before: int, after: int) -> range:
        return range(max(0, self.index - before), min(len(self.lines), self.index + after + 1))

    @cached_property
    def surroundings(self) -> str:
        return " ".join(_message(self.lines[at]) for at in self._span(LINES_BEFORE, LINES_AFTER))

    def matches(self, signature: Signature) -> Iterator[tuple[re.Match[str], range]]:
        """Each match and the lines it covers. A message may wrap between words or inside one."""
        patterns = compiled(signature.patterns)
        readings = [(self._span(0, 0), "")]
        readings += [(self._span(_WRAPPED_LINES, _WRAPPED_LINES), glue) for glue in (" ", "")]
        for span, glue in readings:
            messages = (_message(self.lines[at]) for at in span)
            texts = [text and text + glue for text in messages]
            joined, ends = "".join(texts), list(accumulate(map(len, texts)))
            found = False
            for match in (m for pattern in patterns for m in pattern.finditer(joined)):
                first, last = (
                    span[bisect_right(ends, at)] for at in (match.start(), match.end() - 1)
                )
                if first <= self.index <= last:
                    found = True
                    yield match, range(first, last + 1)
            if found:
                return

    def values(self, signature: Signature, match: re.Match[str]) -> dict[str, str]:
        """The values in a match, and in its details: those beside it, or else in nearby lines."""
        values = _groups(match)
        beside = match.string[max(0, match.start() - _REACH) : match.end() + _REACH]
        for pattern in compiled(signature.details):
            if detail := pattern.search(beside) or pattern.search(self.surroundings):
                values = _groups(detail) | values
        return values


@lru_cache(maxsize=256)
def _message(line: bytes) -> str:
    """A line as text, without its prefix; empty if it only mentions an error, as source does."""
    text = " ".join(decode_text(line).replace("\\n", " ").split())
    text = line_pattern("prefix").sub("", text, count=1).rstrip(" \\│")
    return "" if line_pattern("mention").match(text) else text


class _Reader:
    def __init__(self) -> None:
        self.is_blank = True
        self._signatures = list(load_signatures())
        self._context: dict[str, str] = {}
        self._sightings: dict[Signature, dict[tuple[str, ...], _Sighting]] = defaultdict(dict)

    def read(self, block: Block) -> None:
        shapes = _shapes(block.lines)
        self.is_blank = self.is_blank and not b"".join(block.lines).strip()
        suspects = self._suspects(shapes)
        if not suspects:
            return
        latest: dict[bytes, list[_Sighting]] = {}
        repeats: Counter[bytes] = Counter()
        for index in range(block.start, block.stop):
            shape = shapes[index]
            if shape not in suspects:
                continue
            if repeats[shape] < _REPEATS_READ:
                seen = self._examine(block, index, suspects[shape])
                repeats[shape] = repeats[shape] + 1 if seen and seen == latest.get(shape) else 0
                latest[shape] = seen
            for sighting in latest[shape]:
                sighting.count += 1

    def _suspects(self, shapes: list[bytes]) -> dict[bytes, list[Signature]]:
        distinct = list(dict.fromkeys(shapes))
        # Joined with nothing between, so that an anchor is found across a wrapped line.
        joined, ends = b"".join(distinct), list(accumulate(map(len, distinct)))
        suspects: defaultdict[bytes, list[Signature]] = defaultdict(list)
        for signature in self._signatures:
            places = (at for anchor in signature.anchor_shapes for at in _find_all(joined, anchor))
            for shape in {distinct[bisect_right(ends, at)] for at in places}:
                suspects[shape].append(signature)
        return suspects

    def _examine(self, block: Block, index: int, signatures: list[Signature]) -> list[_Sighting]:
        passage, seen = _Passage(block.lines, index), []
        for signature in signatures:
            if signature not in self._signatures:
                continue
            for match, lines in passage.matches(signature):
                if any(one.search(passage.surroundings) for one in compiled(signature.unless_near)):
                    break
                values = passage.values(signature, match)
                if not signature.explanations:
                    self._context = values | self._context
                    self._signatures.remove(signature)
                    break
                derived = with_derived(values)
                if signature.harmless_given in derived:
                    continue
                known = self._sightings[signature]
                key = tuple(derived.get(name, "") for name in signature.one_per)
                if key not in known and len(known) < _MOST_PER_SIGNATURE:
                    known[key] = _Sighting(signature)
                if sighting := known.get(key):
                    if sighting.is_outdone_by(values):
                        sighting.values, sighting.quote = values, _quote(block, lines, match)
                        sighting.line = block.line_number(lines[0])
                    sighting.values = values | sighting.values
                    seen.append(sighting)
        return list(dict.fromkeys(seen))

    def findings(self) -> list[Finding]:
        sightings = [one for known in self._sightings.values() for one in _merged(known)]
        sightings = [one for one in sightings if one.is_fault(self._context)]
        sightings.sort(key=lambda sighting: sighting.line)
        explained = [(sighting, self._finding(sighting)) for sighting in sightings]
        codes = {finding.code for _, finding in explained}
        return [
            finding
            for sighting, finding in explained
            if not (codes - {finding.code}).intersection(sighting.signature.yields_to)
        ]

    def _finding(self, sighting: _Sighting) -> Finding:
        read = with_derived(self._context | sighting.values)
        values = {name: _printable(value) for name, value in read.items()}
        explanation = sighting.signature.explanation(values)
        return Finding(
            code=explanation.code,
            cause=fill(explanation.cause, values),
            advice=fill(explanation.advice, values),
            command=fill_command(explanation.command, values),
            quote=sighting.quote,
            line=sighting.line,
            count=sighting.count,
        )


def _merged(known: dict[tuple[str, ...], _Sighting]) -> list[_Sighting]:
    """The sightings that name a GPU or a package, if any do. The others only repeat them."""
    named = [sighting for key, sighting in known.items() if any(key)]
    return named or list(known.values())


def _shapes(lines: list[bytes]) -> list[bytes]:
    """The shape of each line. Shaping them all at once is several times faster."""
    shapes = shape_of(b"".join(lines)).split(b"\n")
    if len(shapes) == len(lines) + 1 and not shapes[-1]:
        return shapes[:-1]
    return [shape_of(line).rstrip(b"\n") for line in lines]


def _find_all(text: bytes, anchor: bytes) -> Iterator[int]:
    at = text.find(anchor)
    while at >= 0:
        yield at
        at = text.find(anchor, at + len(anchor))


def _numbers(version: str | None) -> list[int]:
    dotted = re.search(r"\d{1,9}(?:\.\d{1,9})+", version or "")
    return [int(number) for number in dotted[0].split(".")] if dotted else []


def _groups(match: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in match.groupdict().items() if value}


def _printable(text: str) -> str:
    return mask(_UNPRINTABLE.sub("", text))


def _quote(block: Block, lines: range, match: re.Match[str]) -> str:
    text = _printable(
        " ".join(decode_text(block.lines[i]).strip().replace("\t", " ") for i in lines)
    )
    if len(text) <= 2 * _REACH:
        return text
    start = max(0, text.find(match[0][:20]) - _REACH // 2)
    stop = start + 2 * _REACH
    return ("..." if start else "") + text[start:stop] + ("..." if stop < len(text) else "")
