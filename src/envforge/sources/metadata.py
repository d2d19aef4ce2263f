"""What a package says about itself: a conda package's index.json, and a wheel's METADATA."""

import re
from collections.abc import Iterable
from email.message import Message
from email.parser import HeaderParser
from typing import NamedTuple

import msgspec

from envforge.model.package import normalize
from envforge.sources.archive import Member


class IndexJson(msgspec.Struct, frozen=True):
    name: str = ""
    version: str = ""
    build: str = ""
    subdir: str | None = None
    depends: tuple[str, ...] | None = None


class CoreMetadata(NamedTuple):
    """A METADATA or PKG-INFO file. What it lacks is empty."""

    name: str
    version: str
    requires: tuple[str, ...]


def index_json(members: Iterable[Member]) -> IndexJson | None:
    """Raises ValueError for a malformed one."""
    texts = (member.read_text() for member in members if member.path == "info/index.json")
    return next((msgspec.json.decode(text, type=IndexJson) for text in texts), None)


def dist_info_text(members: Iterable[Member], filename: str) -> str:
    """A file in a wheel's own .dist-info folder, not in a vendored project's; empty if absent."""
    found = (m for m in members if re.fullmatch(rf"[^/]+\.dist-info/{filename}", m.path))
    return next((member.read_text() for member in found), "")


def wheel_metadata(members: Iterable[Member]) -> CoreMetadata:
    return parse_metadata(dist_info_text(members, "METADATA"))


def parse_metadata(text: str) -> CoreMetadata:
    headers = _headers(text)
    name, version = (headers.get(key, "").strip() for key in ("Name", "Version"))
    return CoreMetadata(normalize(name), version, tuple(headers.get_all("Requires-Dist", ())))


def wheel_tag(text: str) -> str | None:
    """The first tag in a WHEEL file."""
    return _headers(text).get("Tag", "").strip() or None


def _headers(text: str) -> Message:
    return HeaderParser().parsestr(text.partition("\n\n")[0])
