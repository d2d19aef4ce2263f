"""Downloading all that `install` and `build` need for a lock."""

from dataclasses import dataclass
from pathlib import Path

from envforge.build.sources import fetch_source
from envforge.errors import InputError
from envforge.install.pip_sources import fetch_build_tools, source_packages
from envforge.install.store import Progress, Store, is_folder
from envforge.model.lock import Lock
from envforge.model.sources import Sources
from envforge.system.network import local_path
from envforge.system.settings import Settings


@dataclass(frozen=True)
class Fetched:
    folder: Path
    files: int
    size: int
    downloaded_bytes: int  # of packages; the sources of source builds are not counted
    warnings: list[str]


def fetch(
    settings: Settings, lock: Lock, folder: Path | None, sources: Sources, progress: Progress
) -> Fetched:
    """Into the cache, or into `folder`, which then needs no cache beside it."""
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --to a folder.")
    cache = settings.cache_dir()
    others = [cache] if folder else []
    store = Store(settings, folder or cache, others, self_contained=bool(folder), progress=progress)
    warnings: list[str] = []
    store.fill(package for package in lock.packages if not is_folder(package))
    for package in source_packages(lock):
        progress(f"Fetching the tools that build {package}")
        fetch_build_tools(package, lock, store, sources, warnings.append)
        if folder and is_folder(package):
            warnings.append(
                f"{package.name} is not copied: {local_path(package.url)} must exist where the "
                "lock is installed."
            )
    paths = [file.path for file in store.files]
    for source in lock.source_builds:
        progress(f"Fetching the source of {source}")
        paths.append(fetch_source(settings, source, folder))
    size = sum(path.stat().st_size for path in paths if path.is_file())
    return Fetched(store.root, len(paths), size, store.downloaded_bytes, warnings)
