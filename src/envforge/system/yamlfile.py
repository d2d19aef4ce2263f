"""Reading YAML as a tree of text with line numbers, so that `3.10` stays 3.10, and writing it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from envforge.errors import InputError

MAX_DEPTH = 50
MAX_NODES = 1_000_000  # an alias counts as all that it repeats

# What a comment in an unknown code page decodes to. YAML refuses them, or ends the line there.
_C1_CONTROL = re.compile(r"[\x80-\x9f]")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


# Tuples, since a lock has thousands of these and a frozen dataclass is slow to make.
class Scalar(NamedTuple):
    text: str  # empty where the value is left out
    line: int
    runs_on: bool = False  # unquoted, yet on several lines: nearly always wrong indentation
    is_quoted: bool = False


class Sequence(NamedTuple):
    items: tuple["Node", ...]
    line: int


class Mapping(NamedTuple):
    entries: tuple[tuple[Scalar, "Node"], ...]  # repeated keys are all kept
    line: int


Node = Scalar | Sequence | Mapping


class LineError(InputError):
    """A fault at a line, from code that does not know the file's name. `located` adds it."""

    def __init__(self, line: int | None, message: str, *hints: str) -> None:
        super().__init__(message, *hints)
        self.line = line


class YamlError(LineError):
    def __init__(self, reason: str, line: int | None) -> None:
        super().__init__(line, f"not valid YAML: {reason}")


@contextmanager
def located(path: Path, syntax_hint: str = "Mend or restore the file.") -> Iterator[None]:
    try:
        yield
    except LineError as error:
        place = f"{path}:{error.line}" if error.line else path
        if isinstance(error, YamlError):
            raise InputError(f"{place}: {error.message}.", syntax_hint) from error
        raise InputError(f"{place}: {error.message}", *error.hints) from error


def parse_documents(text: str) -> list[Node]:
    """Every document in `text` that is not empty."""
    events = yaml.parse(_C1_CONTROL.sub("\ufffd", text), Loader=_LOADER)
    composer = _Composer(events)
    try:
        documents = [
            composer.compose(next(events), depth=0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed late; the fault lies where it opens.
        unclosed = any(word in (error.context or "") for word in ("scanning", "flow"))
        mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
        raise YamlError(str(error.problem), mark.line + 1 if mark else None) from error
    except yaml.YAMLError as error:
        raise YamlError(str(error).splitlines()[0], None) from error
    return [document for document in documents if not is_empty(document)]


def load_plain(text: str, path: Path) -> Any:
    """The first document as dicts, lists and strings."""
    with located(path):
        documents = parse_documents(text)
    return _plain(documents[0]) if documents else None


def _plain(node: Node) -> Any:
    if isinstance(node, Mapping):
        return {key.text: _plain(value) for key, value in node.entries}
    if isinstance(node, Sequence):
        return [_plain(item) for item in node.items]
    return "" if is_empty(node) and not node.is_quoted else node.text


def is_empty(node: Node) -> bool:
    return isinstance(node, Scalar) and node.text in ("", "~", "null")


class _Composer:
    """Builds the tree from events. PyYAML's own composer has no limit on depth or aliases."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._count = 0

    def compose(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if depth > MAX_DEPTH:
            raise YamlError(f"it is nested more than {MAX_DEPTH} deep", line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlError(f"*{event.anchor} refers to no earlier anchor", line)
            node, size = self._anchors[event.anchor]
            self._grow(size, line)
            return node
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise YamlError(f"{event.tag} is not a known tag", line)
        before = self._count
        self._grow(1, line)
        node = self._build(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node, self._count - before
        return node

    def _build(self, event: Any, line: int, depth: int) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            runs_on = not event.style and event.end_mark is not None and event.end_mark.line >= line
            return Scalar(event.value, line, runs_on, bool(event.style))
        children = []
        while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
            children.append(self.compose(child, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return Sequence(tuple(children), line)
        entries = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                raise YamlError("a key must be plain text", key.line)
            entries.append((key, value))
        return Mapping(tuple(entries), line)

    def _grow(self, size: int, line: int) -> None:
        self._count += size
        if self._count > MAX_NODES:
            raise YamlError(f"it expands to more than {MAX_NODES:,} values", line)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


# YAML 1.2 readers, conda-lock's among them, take these for numbers; PyYAML would not quote them.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?[\d_]*\.?[\d_]*([eE][-+]?\d+)?$"),
    list("-+.0123456789"),
)
_Dumper.add_multi_representer(StrEnum, lambda dumper, text: dumper.represent_str(text.value))


def dump_yaml(document: object, header: str) -> str:
    """The same bytes on every machine, with `header` above as a comment."""
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1 << 20, allow_unicode=True)
    return "".join(f"# {line}\n" for line in header.splitlines()) + str(body)
