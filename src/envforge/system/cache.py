"""The small JSON entries of the cache, which may be missing or damaged at any time."""

import json
import zlib
from pathlib import Path
from typing import Any

from envforge.system.files import replace_files


def read_entry(path: Path) -> Any:
    """A missing or damaged entry reads as None, and the caller makes it again."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, RecursionError, ValueError):
        return None


def write_entry(path: Path, value: object) -> None:
    replace_files({path: json.dumps(value, sort_keys=True)})


def read_sealed(path: Path) -> Any:
    """For values whose shape cannot show damage: any list of names looks like a right one."""
    entry = read_entry(path)
    is_whole = isinstance(entry, dict) and entry.get("crc32") == _checksum(entry.get("value"))
    return entry.get("value") if is_whole else None


def write_sealed(path: Path, value: object) -> None:
    write_entry(path, {"crc32": _checksum(value), "value": value})


def _checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())
