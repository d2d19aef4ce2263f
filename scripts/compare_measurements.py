"""Scan every byte of the builds in a table, and print where the reader and the table disagree.

The table is a JSON list. A row names a file by `source` ("pypi" or a conda channel), `name`,
`filename` and `sha256`, and states any of the fields in COMPARED; null states nothing.
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envforge.engines.conda import CondaChannels
from envforge.errors import EnvforgeError
from envforge.matrix.measure import measure
from envforge.matrix.measurement import Measurement
from envforge.model.package import Package
from envforge.model.platform import Platform
from envforge.model.sources import Sources
from envforge.sources.indexes import PipIndexes
from envforge.system.settings import Settings

COMPARED = ("sass", "ptx", "partial_sass", "cuda", "cxx11_abi", "cxx_standard")
SETTINGS = Settings.load()

Row = dict[str, Any]


def locate(row: Row, index_url: str | None) -> Package | None:
    if row["source"] == "pypi":
        builds = PipIndexes(Sources(index_url=index_url), SETTINGS).builds(row["name"])
    else:
        channels = CondaChannels(
            Sources(channels=(row["source"],)), Platform(row.get("platform", "linux-64")), SETTINGS
        )
        builds = channels.builds(row["name"])
    return next((build for build in builds if build.sha256 == row["sha256"]), None)


def disagreements(row: Row, measured: Measurement) -> Iterator[str]:
    for key in COMPARED:
        stated, found = row.get(key), getattr(measured, key)
        if isinstance(stated, list):
            stated, found = sorted(stated), sorted(found)
        if stated is not None and stated != found:
            yield f"{key}: the table has {stated}, the reader {found}"


def compare(row: Row, package: Package | None) -> bool:
    started = time.monotonic()
    try:
        if package is None:
            faults = [f"{row['source']} does not list it"]
        else:
            faults = list(
                disagreements(row, measure(package, lambda _: None, SETTINGS.http, full=True))
            )
    except EnvforgeError as error:
        faults = [error.message]
    seconds = time.monotonic() - started
    lines = [f"{'DIFFERS' if faults else 'agrees '} {row['filename']} ({seconds:.0f} s)", *faults]
    print("\n    ".join(lines), flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", default="", metavar="TEXT", help="file names that hold this")
    parser.add_argument("--index-url", metavar="URL", help="a pip index in place of PyPI")
    options = parser.parse_args()

    rows = [row for row in json.loads(options.table.read_text()) if options.only in row["filename"]]
    located = [(row, locate(row, options.index_url)) for row in rows]
    # Smallest first, for early answers. An index that lists no sizes goes last.
    located.sort(key=lambda pair: (pair[1] and pair[1].size) or sys.maxsize)
    agreed = sum(compare(row, package) for row, package in located)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{agreed} of {len(rows)} rows agree; peak memory {peak} MiB")
    return int(agreed < len(rows))


if __name__ == "__main__":
    sys.exit(main())
