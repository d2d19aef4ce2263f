"""The registry of lock formats, and opening a lock in any of them."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from pkgutil import resolve_name
from typing import Self, cast

from envforge.errors import InputError
from envforge.lock.conda_lock import parse_lock
from envforge.lock.listing import Choice, Listing
from envforge.lock.reader import LockText, Reader
from envforge.model.lock import Lock
from envforge.system.files import read_text

_MICROMAMBA_TITLE = re.compile(r"\A\s*(?=List of packages in environment:)")
_MERGE_CONFLICT = re.compile(r"(?m)^<{7} ")


class Format(StrEnum):
    """Each format's name in JSON, and where its Reader is. They are tried in this order."""

    PIXI = "pixi", "pixi_lock:READER"
    CONDA_LOCK = "conda-lock", "conda_lock:READER"
    UV = "uv", "uv_lock:READER"
    PYLOCK = "pylock", "pylock_toml:READER"
    EXPLICIT = "explicit", "explicit_list:READER"
    CONDA_EXPORT = "conda-export", "conda_export:EXPORT_READER"
    CONDA_LIST = "conda-list", "conda_export:LIST_READER"
    REQUIREMENTS = "requirements", "pinned_requirements:READER"

    _address: str

    def __new__(cls, name: str, address: str) -> Self:
        member = str.__new__(cls, name)
        member._value_, member._address = name, address
        return member

    @property
    def reader(self) -> Reader:
        """Imported on first use, so that checking one format does not load them all."""
        return cast(Reader, resolve_name(f"envforge.lock.{self._address}"))


@dataclass(frozen=True)
class LockFile:
    format: Format
    source: LockText

    @property
    def path(self) -> Path:
        return self.source.path

    def conda_lock(self, platform: str | None = None) -> Lock | None:
        is_one = self.format is Format.CONDA_LOCK
        return parse_lock(self.source.yaml, self.path, platform) if is_one else None

    def listings(self, choice: Choice) -> list[Listing]:
        reader = self.format.reader
        given = {
            "--environment": choice.environments,
            "--extra": choice.extras,
            "--python": choice.python,
        }
        # A flag that did nothing would leave its user sure of a check that was never made.
        for flag, value in given.items():
            if value and flag not in reader.flags:
                raise InputError(
                    f"{flag} has nothing to choose from in {self.path} (format: {self.format}).",
                    f"Leave out {flag}.",
                )
        return reader.read(self.source, choice)


def open_lock(path: Path) -> LockFile:
    text = _MICROMAMBA_TITLE.sub("# ", read_text(path).replace("\u00a0", " "))
    if "\0" in text or re.match(r"\s*<(?:!doctype|html)", text, re.IGNORECASE):
        raise _unreadable(f"{path} is not a lock: it is a binary file or a web page.")
    if _MERGE_CONFLICT.search(text):
        raise InputError(f"{path} holds a merge conflict.", "Resolve it, or write the lock again.")
    if not re.search(r"(?m)^[ \t]*[^#\s]", text):
        raise _unreadable(f"{path} lists no packages.")
    source = LockText(path, text)
    for candidate in Format:
        if candidate.reader.recognises(source):
            return LockFile(candidate, source)
    if source.toml and "package" not in source.toml:
        raise InputError(
            f"{path} is a manifest, not a lock.",
            f"Give the lock that goes with it, or make one: envforge resolve -f {path}",
        )
    poetry = "For Poetry or PDM, check the output of `poetry export` or `pdm export`."
    raise _unreadable(f"{path} is not a lock that envforge reads.", *[poetry] * bool(source.toml))


def _unreadable(message: str, *hints: str) -> InputError:
    *titles, last = (known.reader.title for known in Format)
    return InputError(message, *hints, f"check reads {', '.join(titles)} and {last}.")
