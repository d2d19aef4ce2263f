"""Telling a lock's format by its content. Each reader is imported only when it is needed."""

import re
import tomllib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from envforge.errors import InputError
from envforge.lock.conda_lock import parse_lock
from envforge.lock.listing import Choice, Listing
from envforge.model.lock import Lock
from envforge.system.files import read_text
from envforge.system.yamlfile import load_plain


class Format(StrEnum):
    CONDA_LOCK = "conda-lock"
    PIXI = "pixi"
    EXPLICIT = "explicit"
    CONDA_EXPORT = "conda-export"
    CONDA_LIST = "conda-list"
    PYLOCK = "pylock"
    UV = "uv"
    REQUIREMENTS = "requirements"


_KNOWN = (
    "check reads conda-lock.yml, pixi.lock, explicit conda lists, `conda env export`, "
    "pylock.toml, uv.lock and pinned requirements.txt."
)
_TOML = re.compile(r"""(?m)^[ \t]*(?:\[\[?[\w.-]+\]\]?\s*(?:#.*)?$|["']?lock-version["']? *=)""")
_YAML_KEY = re.compile(r"""(?m)^[ \t{]*["']?([a-z_]+)["']? *:(?!\S)""")
_CONDA_TEXT = re.compile(
    r"(?m)^(?:[\w./:-]+=[^=\s]|[\w./-]+::|#\s*Name\s+Version\s+Build|#\s*\$ conda create)"
)
_EXPLICIT = re.compile(r"(?mi)^[ \t]*(?:@EXPLICIT\s*$|\w+://\S+\.(?:conda|tar\.bz2)(?:#\S+)?\s*$)")
_MICROMAMBA_TITLE = re.compile(r"\A\s*(?=List of packages in environment:)")
# Most of a TOML lock is wheels for other systems, and tomllib is slow. A list's first one stays.
_FOREIGN_WHEEL = re.compile(
    r'(?<=\},\n)    \{ url = "[^"\n]*'
    r"(?:-(?:macosx|win|musllinux|ios|android)[\w.]*|_(?:i686|ppc64le|s390x|armv7l|riscv64))"
    r'\.whl"[^\n]*\},(?=\n)'
)
_MERGE_CONFLICT = re.compile(r"(?m)^<{7} ")


@dataclass(frozen=True)
class LockFile:
    path: Path
    format: Format
    text: str
    document: Any = None  # the parsed YAML or TOML

    def conda_lock(self, platform: str | None = None) -> Lock | None:
        is_one = self.format is Format.CONDA_LOCK
        return parse_lock(self.document, self.path, platform) if is_one else None

    def listings(self, choice: Choice) -> list[Listing]:
        """One for each chosen environment, and for each Python where the lock leaves it open."""
        if lock := self.conda_lock(choice.platform):
            return [Listing(packages=lock.packages)]
        match self.format:
            case Format.PIXI:
                from envforge.lock.pixi_lock import read_pixi_lock as read
            case Format.UV:
                from envforge.lock.uv_lock import read_uv_lock as read
            case Format.PYLOCK:
                from envforge.lock.pylock_toml import read_pylock as read
            case _:
                return self._text_listings(choice)
        return read(self.document, self.path, choice)

    def _text_listings(self, choice: Choice) -> list[Listing]:
        from envforge.lock import conda_export, explicit_list, pinned_requirements

        read = {
            Format.EXPLICIT: explicit_list.read_explicit_list,
            Format.CONDA_EXPORT: conda_export.read_conda_export,
            Format.CONDA_LIST: conda_export.read_conda_list,
            Format.REQUIREMENTS: pinned_requirements.read_pinned_requirements,
        }[self.format]
        return read(self.text, self.path, choice)


def open_lock(path: Path) -> LockFile:
    text = _MICROMAMBA_TITLE.sub("# ", read_text(path).replace("\u00a0", " "))
    if "\0" in text or re.match(r"\s*<(?:!doctype|html)", text, re.IGNORECASE):
        raise InputError(f"{path} is not a lock: it is a binary file or a web page.", _KNOWN)
    if _MERGE_CONFLICT.search(text):
        raise InputError(f"{path} holds a merge conflict.", "Resolve it, or write the lock again.")
    if not re.search(r"(?m)^[ \t]*[^#\s]", text):
        raise InputError(f"{path} lists no packages.", _KNOWN)
    if _EXPLICIT.search(text):
        return LockFile(path, Format.EXPLICIT, text)
    if _TOML.search(text):
        return _open_toml(path, text)
    if keys := set(_YAML_KEY.findall(text)):
        return _open_yaml(path, text, keys)
    is_conda = _CONDA_TEXT.search(text) and _is_conda_list(text)
    return LockFile(path, Format.CONDA_LIST if is_conda else Format.REQUIREMENTS, text)


def _is_conda_list(text: str) -> bool:
    from envforge.spec.conda_txt import read_if_conda
    from envforge.spec.draft import Draft

    return read_if_conda(Draft("linux-64"), Path(), text)


def _open_toml(path: Path, text: str) -> LockFile:
    try:
        document = tomllib.loads(_FOREIGN_WHEEL.sub("", text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}.", "Mend or restore the file."
        ) from error
    if "lock-version" in document:
        return LockFile(path, Format.PYLOCK, text, document)
    if "version" in document and ("package" in document or "requires-python" in document):
        return LockFile(path, Format.UV, text, document)
    if "package" in document:
        raise InputError(
            f"{path} is not a lock that envforge reads.",
            "For Poetry or PDM, check the output of `poetry export` or `pdm export`.",
            _KNOWN,
        )
    raise InputError(
        f"{path} is a manifest, not a lock.",
        f"Give the lock that goes with it, or make one: envforge resolve -f {path}",
    )


def _open_yaml(path: Path, text: str, keys: set[str]) -> LockFile:
    if keys & {"package", "environments", "metadata", "packages"}:
        document = load_plain(text, path)
        top = set(document) if isinstance(document, dict) else set()
        if top & {"environments", "packages"}:
            return LockFile(path, Format.PIXI, text, document)
        if top & {"package", "metadata"}:
            return LockFile(path, Format.CONDA_LOCK, text, document)
    if "dependencies" in keys:
        return LockFile(path, Format.CONDA_EXPORT, text)
    raise InputError(f"{path} is not a lock that envforge reads.", _KNOWN)
