"""Where downloads and measurements are kept between runs."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import Any

import platformdirs

from envforge.errors import EnvforgeError, OutsideError
from envforge.system.files import replace_files

# As Python, rattler and uv quote them.
DISK_FAULT = re.compile(
    "No space left on device|Disk quota exceeded|Read-only file system|Permission denied"
    "|Not a directory|File exists|File too large|Input/output error"
)


def cache_dir(*parts: str) -> Path:  # TRANSITIONAL: use `settings.cache_dir`
    root = os.environ.get("ENVFORGE_CACHE_DIR") or platformdirs.user_cache_dir("envforge")
    return Path(root).expanduser().absolute().joinpath(*parts)


def blaming_the_disk(error: EnvforgeError) -> EnvforgeError:
    """A cache that cannot be written fails a download, whose own hints point at the network."""
    is_told = any("ENVFORGE_CACHE_DIR" in hint for hint in error.hints)
    if is_told or not (DISK_FAULT.search(error.message) and str(cache_dir()) in error.message):
        return error
    return OutsideError(
        error.message,
        f"Check the permissions and free space of {cache_dir()}; ENVFORGE_CACHE_DIR moves it.",
    )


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
