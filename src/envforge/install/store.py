"""Downloaded files, kept by hash in the cache or in a folder that can be carried elsewhere."""

import hashlib
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urldefrag

from envforge.errors import InputError, OutsideError
from envforge.install import git
from envforge.install.disk import exclusive, format_size, require_space, writing_to
from envforge.install.transfer import download_to, remote_size
from envforge.model.lock import digest_of
from envforge.model.package import Package
from envforge.system import network
from envforge.system.cache import cache_dir, read_entry, write_entry

Progress = Callable[[str], None]
FETCH_HINT = "Run `envforge fetch` where there is a network; pass its --to folder as --from."

_WORKERS = 8
_REPORT_SECONDS = 5
_NAMED_IN_ERRORS = 5
_DIGEST_LENGTHS = {"sha256": 64, "md5": 32}

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class StoredFile:
    path: Path
    sha256: str


def is_folder(package: Package) -> bool:
    """A project folder on this machine, which is installed from where it lies."""
    path = network.local_path(package.url)
    return package.manager == "pip" and not package.sha256 and bool(path and path.is_dir())


class Store:
    """Writes under `root`, and also reads `others`. Every file is hashed before it is used.

    With `self_contained`, what is found in the others is copied into `root`.
    """

    def __init__(
        self,
        root: Path,
        others: Sequence[Path] = (),
        *,
        offline: bool = False,
        self_contained: bool = False,
        progress: Progress,
    ) -> None:
        self.root = root
        self.roots = (root, *others)
        self.offline = offline
        self.downloaded_files = 0
        self.downloaded_bytes = 0
        self._self_contained = self_contained
        self._progress = progress
        self._ready: dict[Package, StoredFile] = {}
        self._counting = threading.Lock()
        self._stopping = threading.Event()

    @property
    def files(self) -> list[StoredFile]:
        return list(self._ready.values())

    def get(self, package: Package) -> StoredFile:
        self.fill([package])
        return self._ready[package]

    def fill(self, packages: Iterable[Package]) -> None:
        wanted = [package for package in dict.fromkeys(packages) if package not in self._ready]
        if not wanted:
            return
        self._stopping.clear()
        found = self._in_parallel(self._find, wanted, "Checking files")
        copies = {p: file for p, file in zip(wanted, found, strict=True) if file}
        for package, file in copies.items():
            if not self._self_contained or file.path == self.root / _place(package):
                self._ready[package] = file
        missing = [package for package in wanted if package not in self._ready]
        if not missing:
            return
        origins = {p: copies[p].path.as_uri() if p in copies else p.url for p in missing}
        self._refuse_if_offline([p for p in missing if not _is_local(origins[p])])
        sizes = self._in_parallel(lambda p: _size(origins[p]), missing, "Asking for sizes")
        require_space({self.root: sum(sizes) - sum(map(self._begun, missing))})
        self._progress(f"Fetching {counted(len(missing), 'file')}, {format_size(sum(sizes))}")
        # The largest first, so that no long download runs alone at the end.
        missing.sort(key=dict(zip(missing, sizes, strict=True)).__getitem__, reverse=True)
        added = self._in_parallel(lambda p: self._add(p, origins[p]), missing, "Fetching")
        self._ready.update(zip(missing, added, strict=True))

    def _in_parallel(
        self, work: Callable[[Package], _Result], packages: Sequence[Package], doing: str
    ) -> list[_Result]:
        pool = ThreadPoolExecutor(_WORKERS)
        futures = [pool.submit(work, package) for package in packages]
        before = self.downloaded_bytes
        try:
            while True:
                done, running = wait(futures, _REPORT_SECONDS, FIRST_EXCEPTION)
                results = [future.result() for future in futures if future in done]
                if not running:
                    return results
                received = self.downloaded_bytes - before
                amount = f", {format_size(received)}" if received else ""
                self._progress(f"  {doing}: {len(done)} of {len(futures)}{amount}")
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
        place = _place(package)
        original = network.local_path(package.url)
        if not _locked_digest(package) and original and original.is_file():
            # Nothing says which content was locked, so the file as it is now wins over a copy.
            return StoredFile(original.absolute(), _digest(original, "sha256"))
        return next(filter(None, (_verified(package, root / place) for root in self.roots)), None)

    def _begun(self, package: Package) -> int:
        try:
            return _partial(self.root / _place(package)).stat().st_size
        except OSError:
            return 0

    def _add(self, package: Package, origin: str) -> StoredFile:
        path = self.root / _place(package)
        partial = _partial(path)
        with exclusive(path.parent / ".lock"), writing_to(self.root):
            if not _is_local(origin) and (added_meanwhile := _verified(package, path)):
                return added_meanwhile
            if not _locked_digest(package):
                partial.unlink(missing_ok=True)  # nothing would show that its halves differ
            # Twice, because what an earlier run left, or a proxy sent, may be what is wrong.
            for _ in range(2):
                self._obtain(origin, partial)
                if not _locked_digest(package):
                    write_entry(_receipt(path), _digest(partial, "sha256"))
                if file := _verified(package, partial):
                    partial.replace(path)
                    return StoredFile(path, file.sha256)
                error = _wrong_hash(package, partial)
                partial.unlink()
            raise error

    def _obtain(self, origin: str, partial: Path) -> None:
        if git.is_repository(origin):
            git.archive_commit(origin, partial)
        elif source := network.local_path(origin):
            shutil.copyfile(source, partial)
        else:
            download_to(urldefrag(origin).url, partial, self._count)
            with self._counting:
                self.downloaded_files += 1

    def _count(self, size: int) -> None:
        if self._stopping.is_set():
            raise InterruptedError
        with self._counting:
            self.downloaded_bytes += size


def reading_store(folder: Path | None, *, offline: bool, progress: Progress) -> Store:
    """The cache, and a folder that `fetch --to` filled, which is only read."""
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --from what `fetch --to` filled.")
    return Store(cache_dir(), [folder] if folder else [], offline=offline, progress=progress)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _is_local(url: str) -> bool:
    return network.local_path(url.removeprefix("git+")) is not None


def _size(url: str) -> int:
    if git.is_repository(url):
        return 0
    path = network.local_path(url)
    if path and not path.is_file():
        raise network.Unavailable(
            f"{path}, which the lock names, is not on this machine.",
            "Put it there, or resolve again. `envforge fetch --to FOLDER` carries files, but not "
            "project folders.",
        )
    return path.stat().st_size if path else remote_size(urldefrag(url).url)


def _locked_digest(package: Package) -> tuple[str, str] | None:
    if package.sha256:
        return "sha256", package.sha256.lower()
    return ("md5", package.md5.lower()) if package.md5 else None


def _place(package: Package) -> Path:
    """Checked, because a lock's text becomes a path here."""
    algorithm, key = _locked_digest(package) or ("sha256", digest_of(network.redact(package.url)))
    name = "checkout.tar" if git.is_repository(package.url) else package.filename
    is_digest = re.fullmatch(f"[0-9a-f]{{{_DIGEST_LENGTHS[algorithm]}}}", key)
    if not is_digest or not re.fullmatch(r"[^./\0][^/\0]*", name):
        raise InputError(
            f"The lock's entry for {package.name} has a malformed "
            f"{'address' if is_digest else 'hash'}.",
            "Restore the lock from version control, or write it again with `envforge resolve`.",
        )
    return Path("files", key, name)


def _partial(path: Path) -> Path:
    return path.with_name(".partial")


def _receipt(path: Path) -> Path:
    """For a file that the lock has no hash of: its hash when it arrived."""
    return path.with_name(".sha256")


def _digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def _verified(package: Package, path: Path) -> StoredFile | None:
    algorithm, expected = _locked_digest(package) or ("sha256", read_entry(_receipt(path)))
    try:
        if _digest(path, algorithm) != expected:
            return None
        return StoredFile(path, expected if algorithm == "sha256" else _digest(path, "sha256"))
    except OSError:
        return None


def _wrong_hash(package: Package, path: Path) -> OutsideError:
    algorithm, expected = _locked_digest(package) or ("sha256", "unknown")
    return OutsideError(
        f"{network.redact(package.url)} is not the file that was locked: its {algorithm} is "
        f"{_digest(path, algorithm)}, not {expected}.",
        "A proxy or mirror may be damaging it; try again, or from another network.",
        "If its publisher replaced the file and you trust the new one, resolve again.",
    )
