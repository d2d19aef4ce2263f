"""Free space, disk errors, and taking turns with other processes."""

import errno
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from envforge.errors import EnvforgeError, OutsideError

DISK_HINTS = (
    "Check free space, your quota and permissions, then run the same command again.",
    "ENVFORGE_CACHE_DIR moves the cache to another disk.",
)
# As the C library words them, and so Python, rattler and uv.
_DISK_FAULT = re.compile(
    "No space left on device|Disk quota exceeded|Read-only file system|Permission denied"
    "|Not a directory|File exists|File too large|Input/output error"
)


def blaming_the_cache(error: EnvforgeError, cache: Path) -> EnvforgeError:
    """The error, with a hint about the cache in place of its own if writing there failed."""
    if not (_DISK_FAULT.search(error.quoted) and str(cache) in error.quoted):
        return error
    hint = f"Check the permissions and free space of {cache}; ENVFORGE_CACHE_DIR moves it."
    return OutsideError(error.message, hint)


def format_size(size: int) -> str:
    if size >= 10**9:
        return f"{size / 10**9:.1f} GB"
    return f"{size / 10**6:.0f} MB" if size >= 10**6 else f"{size / 10**3:.0f} kB"


def share_disk(first: Path, second: Path) -> bool:
    """Whether two paths, which need not exist yet, are on one file system."""
    return _nearest_existing(first).stat().st_dev == _nearest_existing(second).stat().st_dev


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def require_space(needs: Mapping[Path, int]) -> None:
    """Fail unless each folder has room for its bytes, beside the others on its file system."""
    for folder in (folder for folder, size in needs.items() if size):
        usage = shutil.disk_usage(_nearest_existing(folder))
        needed = sum(size for other, size in needs.items() if share_disk(folder, other))
        # Some network file systems report no size at all.
        if usage.total and usage.free < needed:
            raise OutsideError(
                f"Not enough space for {folder}: {format_size(needed)} are needed and "
                f"{format_size(usage.free)} are free.",
                *DISK_HINTS,
            )


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutsideError(
            f"Cannot write to {folder}: {error.strerror or error}.", *DISK_HINTS
        ) from error


@contextmanager
def exclusive(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock file. The system releases it when its holder dies, so none is ever stale."""
    lock = FileLock(path)
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            lock.acquire()
        except NotImplementedError as error:
            raise OSError(errno.ENOSYS, "its file system has no locks") from error
    try:
        yield
    finally:
        lock.release()
