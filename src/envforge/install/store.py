"""Bringing a lock's files into the store: several at once, and only if they fit on the disk."""

import re
import shutil
import tarfile
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urldefrag

from envforge.errors import InputError, OutsideError
from envforge.model.lock import digest_of
from envforge.model.package import Package
from envforge.system import network
from envforge.system.credentials import redact
from envforge.system.disk import exclusive, format_size, require_space, writing_to
from envforge.system.git import Git
from envforge.system.progress import Progress
from envforge.system.settings import Settings
from envforge.system.store import Digest, Slot, StoredFile, file_digest

FETCH_HINT = "Run `envforge fetch` where there is a network; pass its --to folder as --from."

_WORKERS = 8
_REPORT_SECONDS = 5
_NAMED_IN_ERRORS = 5
_DIGEST_LENGTHS = {"sha256": 64, "md5": 32}

_Result = TypeVar("_Result")


def is_folder(package: Package) -> bool:
    """A project folder on this machine, which is installed from where it lies."""
    path = network.local_path(package.url)
    return package.manager == "pip" and not package.sha256 and bool(path and path.is_dir())


class Store:
    """The cache, and a folder that can be carried elsewhere. Every file is hashed before use.

    `to` is a folder to fill in place of the cache: what the cache holds is copied into it.
    `fetched` is one that was filled in that way, and is only read.
    """

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        *,
        to: Path | None = None,
        fetched: Path | None = None,
        offline: bool = False,
    ) -> None:
        if to and to.exists() and not to.is_dir():
            raise InputError(f"{to} is not a folder.", "Give --to a folder.")
        if fetched and not fetched.is_dir():
            raise InputError(f"{fetched} is not a folder.", "Give --from what `fetch --to` filled.")
        self.settings, self.progress = settings, progress
        self.to, self.fetched, self.offline = to, fetched, offline
        self.roots = [root for root in (to, settings.cache_dir(), fetched) if root]
        self.root = self.roots[0]  # the one that is written to
        self.files: dict[Package, StoredFile] = {}
        self.downloaded_bytes = 0
        self._counting = threading.Lock()
        self._stopping = threading.Event()

    def get(self, package: Package) -> StoredFile:
        self.fill([package])
        return self.files[package]

    def fill(self, packages: Iterable[Package]) -> None:
        wanted = [package for package in dict.fromkeys(packages) if package not in self.files]
        self._stopping.clear()
        origins = {}
        for package, file in self._in_parallel(self._find, wanted, "Checking files").items():
            if file and (not self.to or file.path == _slot(self.to, package).path):
                self.files[package] = file
            else:
                origins[package] = file.path.as_uri() if file else package.url
        if not (missing := list(origins)):
            return
        self._refuse_if_offline([p for p in missing if not _is_local(origins[p])])
        sizes = self._in_parallel(lambda p: self._size(origins[p]), missing, "Asking for sizes")
        total = sum(sizes.values())
        require_space({self.root: total - sum(map(self._begun, missing))})
        self.progress(f"Fetching {counted(len(missing), 'file')}, {format_size(total)}")
        # The largest first, so that no long download runs alone at the end.
        missing.sort(key=sizes.__getitem__, reverse=True)
        self.files |= self._in_parallel(lambda p: self._add(p, origins[p]), missing, "Fetching")

    def _in_parallel(
        self, work: Callable[[Package], _Result], packages: Sequence[Package], doing: str
    ) -> dict[Package, _Result]:
        pool = ThreadPoolExecutor(_WORKERS)
        futures = {package: pool.submit(work, package) for package in packages}
        before = self.downloaded_bytes
        try:
            while True:
                done, running = wait(futures.values(), _REPORT_SECONDS, FIRST_EXCEPTION)
                results = {p: future.result() for p, future in futures.items() if future in done}
                if not running:
                    return results
                received = self.downloaded_bytes - before
                amount = f", {format_size(received)}" if received else ""
                self.progress(f"  {doing}: {len(done)} of {len(futures)}{amount}")
        except BaseException:
            self._stopping.set()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _refuse_if_offline(self, remote: Sequence[Package]) -> None:
        if self.offline and remote:
            names = [str(package) for package in remote[:_NAMED_IN_ERRORS]]
            more = f" and {len(remote) - len(names)} more" if remote[len(names) :] else ""
            raise OutsideError(
                f"--offline: missing or damaged in {' and '.join(map(str, self.roots))}: "
                f"{', '.join(names)}{more}.",
                FETCH_HINT,
            )

    def _find(self, package: Package) -> StoredFile | None:
        slots = [_slot(root, package) for root in self.roots]
        original = network.local_path(package.url)
        if not slots[0].digest and original and original.is_file():
            # Nothing says which content was locked, so the file as it is now wins over a copy.
            return StoredFile(original.absolute(), file_digest(original))
        return next(filter(None, map(Slot.verified, slots)), None)

    def _size(self, url: str) -> int:
        if _is_repository(url):
            return 0
        path = network.local_path(url)
        if path and not path.is_file():
            raise network.Unavailable(
                f"{path}, which the lock names, is not on this machine.",
                "Put it there, or resolve again. `envforge fetch --to FOLDER` carries files, but "
                "not project folders.",
            )
        return path.stat().st_size if path else self.settings.http.size(urldefrag(url).url)

    def _begun(self, package: Package) -> int:
        try:
            return _slot(self.root, package).partial.stat().st_size
        except OSError:
            return 0

    def _add(self, package: Package, origin: str) -> StoredFile:
        slot = _slot(self.root, package)
        with exclusive(slot.path.parent / ".lock"), writing_to(self.root):
            added_meanwhile = not _is_local(origin) and slot.verified()
            return added_meanwhile or slot.fill(package.url, partial(self._obtain, origin))

    def _obtain(self, origin: str, path: Path) -> None:
        if _is_repository(origin):
            self._archive_commit(origin, path)
        elif source := network.local_path(origin):
            shutil.copyfile(source, path)
        else:
            self.settings.http.download_to(urldefrag(origin).url, path, self._count)

    def _archive_commit(self, url: str, archive: Path) -> None:
        """Pack a checkout with its history, since many projects take their version from tags."""
        remote, _, commit = url.partition("#")[0].removeprefix("git+").rpartition("@")
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
            raise InputError(
                f"{redact(url)} does not name a commit.", "Write the lock with `envforge resolve`."
            )
        folder = archive.with_name(".checkout")
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
        folder.mkdir()
        try:
            Git(self.settings, folder, remote).check_out(commit, history=True)
            with tarfile.open(archive, "w") as tar:
                tar.add(folder, "checkout")
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _count(self, size: int) -> None:
        if self._stopping.is_set():
            raise InterruptedError
        with self._counting:
            self.downloaded_bytes += size


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _is_local(url: str) -> bool:
    return network.local_path(url.removeprefix("git+")) is not None


def _is_repository(url: str) -> bool:
    return url.startswith("git+")


def _slot(root: Path, package: Package) -> Slot:
    """A package's place. Its hash and file name are checked, since they become a path."""
    locked = package.sha256 or package.md5
    digest = Digest("sha256" if package.sha256 else "md5", locked.lower()) if locked else None
    algorithm, key = digest or ("sha256", digest_of(redact(package.url)))
    name = "checkout.tar" if _is_repository(package.url) else package.filename
    is_digest = re.fullmatch(f"[0-9a-f]{{{_DIGEST_LENGTHS[algorithm]}}}", key)
    if not is_digest or not re.fullmatch(r"[^./\0][^/\0]*", name):
        raise InputError(
            f"The lock's entry for {package.name} has a malformed "
            f"{'address' if is_digest else 'hash'}.",
            "Restore the lock from version control, or write it again with `envforge resolve`.",
        )
    return Slot(root / "files" / key / name, digest)
