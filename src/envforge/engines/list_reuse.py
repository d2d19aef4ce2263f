"""When a channel's cached package list is used unasked. Part of the conda adapter.

Some mirrors give neither a lifetime nor a way to ask whether a list has changed, and rattler then
downloads all of it on every run. HTTP lets a client choose a short lifetime for such an answer.
"""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from envforge.errors import InputError
from envforge.system.cache import read_entry

_VARIABLE = "ENVFORGE_LIST_MAX_AGE"
_DEFAULT_SECONDS = 300
# A smaller channel is cheap to fetch, and is often one that its user has just published to.
_LEAST_BYTES = 10_000_000
_SERVERS_OWN_RULES = ("etag", "mod", "cache_control")


def reusable_channels(folder: Path, urls: Iterable[str], subdirs: Iterable[str]) -> list[str]:
    sizes, subdirs = dict(_recent_lists(folder)), list(subdirs)
    lists = {url: [sizes.get(f"{url}/{subdir}", 0) for subdir in subdirs] for url in urls}
    return [url for url, found in lists.items() if all(found) and sum(found) >= _LEAST_BYTES]


def _recent_lists(folder: Path) -> Iterator[tuple[str, int]]:
    oldest, now = time.time() - _max_age(), time.time()
    for note in folder.glob("*.info.json"):
        try:
            info, stat = read_entry(note), note.with_suffix("").with_suffix(".json").stat()
            is_whole = (info["size"], info["mtime_ns"]) == (stat.st_size, stat.st_mtime_ns)
            has_no_rules = not any(map(info.get, _SERVERS_OWN_RULES))
            if is_whole and has_no_rules and oldest < stat.st_mtime <= now:
                yield info["url"].rpartition("/")[0], stat.st_size
        except (AttributeError, KeyError, OSError, TypeError):
            continue


def _max_age() -> int:
    text = os.environ.get(_VARIABLE) or str(_DEFAULT_SECONDS)
    if not text.isdecimal():
        raise InputError(f"{_VARIABLE}={text} is not a number of seconds.", "Set it to 0 or more.")
    return int(text)
