"""The source builds of a lock, as `install` and `fetch` need them."""

from collections.abc import Sequence
from pathlib import Path

from envforge.build.run import BuildOutcome, fetch_source, run_builds
from envforge.build.script import script_name
from envforge.errors import InputError, OutsideError
from envforge.install.location import LockFile
from envforge.install.store import Progress
from envforge.model.lock import SCRIPTS_FOLDER, Lock


def script_paths(file: LockFile) -> list[Path]:
    return [file.path.parent / SCRIPTS_FOLDER / script_name(s) for s in file.lock.source_builds]


def require_scripts(file: LockFile) -> None:
    if missing := next((path for path in script_paths(file) if not path.is_file()), None):
        raise InputError(
            f"{missing} is missing.",
            "Keep build/ beside the lock, or write both again with `envforge resolve`.",
            "To install the rest: --no-build.",
        )


def _sources_dir(folder: Path | None) -> Path | None:
    return folder / "sources" if folder else None


def fetch_sources(lock: Lock, folder: Path | None, progress: Progress) -> list[Path]:
    paths = []
    for source in lock.source_builds:
        progress(f"Fetching the source of {source}")
        paths.append(fetch_source(source, _sources_dir(folder)))
    return paths


def ensure_sources(lock: Lock, fetched: Path | None, progress: Progress, *, offline: bool) -> None:
    """What `fetched` lacks goes to the cache, because that folder is only read."""
    for source in lock.source_builds:
        try:
            fetch_source(source, _sources_dir(fetched), offline=True)
        except OutsideError:
            if offline:
                raise
            progress(f"Fetching the source of {source}")
            fetch_source(source)


def build_all(
    file: LockFile, prefix: Path, fetched: Path | None, progress: Progress, only: Sequence[str] = ()
) -> list[BuildOutcome]:
    """`ensure_sources` has done the downloading."""
    return run_builds(
        file.lock,
        file.path.parent,
        prefix,
        only=only,
        offline=True,
        sources_dir=_sources_dir(fetched),
        progress=progress,
    )
