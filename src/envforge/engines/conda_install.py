"""The adapter for rattler's installer, whose types do not leave this module.

It runs as a child process: rattler cannot be stopped once it has begun, and aborts the process on
some damaged packages. A child can be ended, and leaves envforge alive to put things back.
"""

import asyncio
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from envforge.errors import OutsideError
from envforge.system import process
from envforge.system.disk import DISK_HINTS
from envforge.system.settings import Settings

_REPORT_SECONDS = 5
_PROGRESS = "progress: "
_ORDER = "order: "


def unpacked_dir(settings: Settings) -> Path:
    return settings.cache_dir("unpacked")


def link(
    settings: Settings,
    prefix: Path,
    keep: Sequence[Path],
    add: Mapping[str, Path],
    progress: Callable[[str], None],
) -> list[str]:
    """Leave in `prefix` the packages whose records are `keep`, and link the archives in `add`.

    Returns the names in `add`, each after those that it depends on.
    """
    task = {
        "prefix": str(prefix),
        "cache": str(unpacked_dir(settings)),
        "keep": [str(path) for path in keep],
        "add": {name: str(path) for name, path in add.items()},
    }
    messages, order = [], []
    command = [sys.executable, "-P", "-m", __name__]
    variables = {**settings.variables, "RUST_BACKTRACE": "0"}
    with process.start(
        command, variables, stdin=process.PIPE, stdout=process.PIPE, stderr=process.STDOUT
    ) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(f"{json.dumps(task)}\n".encode())
            for line in (raw.decode(errors="replace") for raw in child.stdout):
                if line.startswith(_PROGRESS):
                    progress(line.removeprefix(_PROGRESS).rstrip())
                elif line.startswith(_ORDER):
                    order = line.split()[1:]
                else:
                    messages.append(line.strip())
            child.wait()
        finally:
            child.kill()
            child.wait()
    if child.returncode:
        cause = " ".join(messages) or f"the installer ended with status {child.returncode}"
        raise OutsideError(f"Cannot link the conda packages into {prefix}: {cause}", *DISK_HINTS)
    return order


def unpack(archive: Path, folder: Path) -> None:
    from rattler.exceptions import ExtractError
    from rattler.package_streaming import extract

    try:
        extract(archive, folder)
    except (ExtractError, OSError) as error:
        raise OutsideError(f"Cannot unpack {archive.name}: {error}", *DISK_HINTS) from error


class _Reporter:
    """Counts linked packages, and ignores rattler's other events."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._linked = 0
        self._reported_at = time.monotonic()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *_: 0

    def on_link_complete(self, index: int) -> None:
        self._linked += 1
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            print(f"{_PROGRESS}  Linking: {self._linked} of {self._total}", flush=True)


async def _install(task: dict[str, Any]) -> None:
    from rattler import PackageCache, PrefixRecord, RepoDataRecord, ValidationMode, install

    added = await asyncio.gather(*map(RepoDataRecord.from_package_archive, task["add"].values()))
    for name, record in zip(task["add"], added, strict=True):
        if record.name.normalized != name:
            raise ValueError(f"{record.file_name} holds {record.name.normalized}, not {name}")
    await install(
        [*map(PrefixRecord.from_path, task["keep"]), *added],
        task["prefix"],
        reinstall_packages=set(task["add"]),
        execute_link_scripts=False,
        reporter=_Reporter(len(added)),
        # Hard links let an edit in one environment damage the cache, so every file is hashed.
        package_cache=PackageCache.new_layered(
            [task["cache"]], validation_mode=ValidationMode.full()
        ),
    )
    ordered = RepoDataRecord.sort_topologically(list(added))
    print(_ORDER, *(record.name.normalized for record in ordered), flush=True)


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(1)


def _serve() -> None:
    task = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # os._exit, because rattler's worker threads can crash the interpreter while it shuts down.
    try:
        asyncio.run(_install(task))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _serve()
