"""The small JSON entries of the cache, which may be missing or damaged at any time."""

import json
import zlib
from pathlib import Path
from typing import Any

import msgspec

from envforge.system.files import replace_files


def read_entry(path: Path, shape: Any = Any) -> Any:
    """None for an entry that is missing, damaged or of another type: the caller makes it again."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), shape)
    except (OSError, RecursionError, ValueError, msgspec.ValidationError):
        return None


def write_entry(path: Path, value: object) -> None:
    replace_files({path: json.dumps(value, sort_keys=True)})


def read_sealed(path: Path) -> Any:
    """An entry with a checksum, for values such as lists of names, whose type shows no damage."""
    entry = read_entry(path, dict) or {}
    return entry.get("value") if entry.get("crc32") == _checksum(entry.get("value")) else None


def write_sealed(path: Path, value: object) -> None:
    write_entry(path, {"crc32": _checksum(value), "value": value})


def _checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())
