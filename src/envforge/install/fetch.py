"""Downloading all that `install` and `build` need for a lock."""

from envforge.build.sources import fetch_source
from envforge.install.pip_sources import fetch_build_tools
from envforge.install.store import Store, is_folder
from envforge.model.lock import Lock
from envforge.model.sources import Sources
from envforge.system.network import local_path
from envforge.system.progress import Progress


def fetch_lock(lock: Lock, store: Store, sources: Sources, warn: Progress) -> list[int]:
    """Returns the size of each file, with 0 for a source build's checkout or folder."""
    store.fill(package for package in lock.packages if not is_folder(package))
    for package in (p for p in lock.packages if p.manager == "pip" and not p.is_wheel):
        store.progress(f"Fetching the tools that build {package}")
        fetch_build_tools(package, lock, store, sources, warn)
        if store.to and is_folder(package):
            warn(
                f"{package.name} is not copied: {local_path(package.url)} must exist where the "
                "lock is installed."
            )
    paths = [file.path for file in store.files.values()]
    for source in lock.source_builds:
        store.progress(f"Fetching the source of {source}")
        paths.append(fetch_source(store.settings, source, store.to))
    return [path.stat().st_size if path.is_file() else 0 for path in paths]
