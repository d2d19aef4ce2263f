"""The source builds of a lock, as `install` and `fetch` need them."""

from pathlib import Path

from envforge.build.script import script_name
from envforge.build.sources import fetch_source
from envforge.errors import InputError, OutsideError
from envforge.install.location import LockFile
from envforge.install.store import Progress
from envforge.model.lock import SCRIPTS_FOLDER, Lock
from envforge.system.settings import Settings


def script_paths(file: LockFile) -> list[Path]:
    return [file.path.parent / SCRIPTS_FOLDER / script_name(s) for s in file.lock.source_builds]


def require_scripts(file: LockFile) -> None:
    if missing := next((path for path in script_paths(file) if not path.is_file()), None):
        raise InputError(
            f"{missing} is missing.",
            "Keep build/ beside the lock, or write both again with `envforge resolve`.",
            "To install the rest: --no-build.",
        )


def ensure_sources(
    settings: Settings, lock: Lock, fetched: Path | None, progress: Progress, *, offline: bool
) -> None:
    """What `fetched` lacks goes to the cache, because that folder is only read."""
    for source in lock.source_builds:
        try:
            fetch_source(settings, source, fetched, offline=True)
        except OutsideError:
            if offline:
                raise
            progress(f"Fetching the source of {source}")
            fetch_source(settings, source)
