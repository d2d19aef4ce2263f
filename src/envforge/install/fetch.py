"""Downloading all that `install` and `build` need for a lock."""

from dataclasses import dataclass
from pathlib import Path

from envforge.errors import InputError
from envforge.install.builds import fetch_sources
from envforge.install.pip_sources import fetch_build_tools, source_packages
from envforge.install.store import Progress, Store, is_folder
from envforge.model.lock import Lock
from envforge.model.sources import Sources
from envforge.system.cache import cache_dir
from envforge.system.network import local_path


@dataclass(frozen=True)
class Fetched:
    folder: Path
    files: int
    size: int
    downloaded_bytes: int  # of packages; the sources of source builds are not counted
    warnings: list[str]


def fetch(lock: Lock, folder: Path | None, sources: Sources, progress: Progress) -> Fetched:
    """Into the cache, or into `folder`, which then needs no cache beside it."""
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --to a folder.")
    if folder:
        store = Store(folder, [cache_dir()], self_contained=True, progress=progress)
    else:
        store = Store(cache_dir(), progress=progress)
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
    paths = [file.path for file in store.files] + fetch_sources(lock, folder, progress)
    size = sum(path.stat().st_size for path in paths if path.is_file())
    return Fetched(store.root, len(paths), size, store.downloaded_bytes, warnings)
