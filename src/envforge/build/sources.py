"""Getting a locked source onto this machine, checked against its hash or commit."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from envforge.build.origin import Origin
from envforge.errors import OutsideError
from envforge.model.package import Package, normalize
from envforge.system import network
from envforge.system.cache import cache_dir
from envforge.system.download import download

_GIT_TIMEOUT_SECONDS = 3600
_LEFTOVERS = {".git", "__pycache__"}


def fetch_source(
    source: Package, sources_dir: Path | None = None, *, offline: bool = False
) -> Path:
    """The archive or the checkout, in `sources_dir` or the cache. A local folder stays put."""
    origin = Origin.of(source)
    if origin.folder:
        if not origin.folder.is_dir():
            raise OutsideError(
                f"{source.name} is built from {origin.folder}, which is not a folder here.",
                "Put the project there, or resolve again with its new path.",
            )
        return origin.folder
    name = f"{normalize(source.name)}-{source.version}-{(origin.sha256 or origin.commit)[:16]}"
    cached = cache_dir("sources", name)
    path = sources_dir.absolute() / name if sources_dir else cached
    if _is_whole(path, origin):
        return path
    is_cached = path != cached and _is_whole(cached, origin)
    if offline and is_cached:
        return cached
    if offline and network.local_path(origin.url) is None:
        raise OutsideError(
            f"The source of {source} is {'damaged' if path.exists() else 'not'} in {path.parent}, "
            "and --offline forbids downloading it.",
            "Run `envforge fetch` where there is a network.",
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(_lock_path(name)),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as partial,
    ):
        if not _is_whole(path, origin):
            _obtain(origin, cached if is_cached else None, Path(partial, name))
            if path.exists():
                path.rename(Path(partial, "damaged"))
            Path(partial, name).rename(path)
    return path


def folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_leftover(Path(parent, name)))
        for path in filter(Path.is_file, (Path(parent, name) for name in sorted(files))):
            digest.update(os.fsencode(f"{path.relative_to(folder)}\0{_sha256(path)}"))
    return digest.hexdigest()


def _is_leftover(folder: Path) -> bool:
    """A lock or an environment kept inside the project is no part of its source."""
    marks = ("conda-lock.yml", "conda-meta", "pyvenv.cfg", "CACHEDIR.TAG")
    return folder.name in _LEFTOVERS or any((folder / mark).exists() for mark in marks)


def _lock_path(name: str) -> Path:
    cache_dir("sources").mkdir(parents=True, exist_ok=True)
    return cache_dir("sources", f".{name}.lock")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_whole(path: Path, origin: Origin) -> bool:
    if not origin.commit:
        return path.is_file() and _sha256(path) == origin.sha256
    if not (path / ".git").is_dir():
        return False
    try:
        head, changes = _git(path, "rev-parse", "HEAD"), _git(path, "status", "--porcelain")
    except OutsideError:
        return False
    return head == origin.commit and not changes


def _obtain(origin: Origin, cached: Path | None, path: Path) -> None:
    if origin.commit and cached:
        shutil.copytree(cached, path, symlinks=True)
    elif origin.commit:
        _checkout(origin, path)
    else:
        _download(origin, cached or network.local_path(origin.url), path)


def _download(origin: Origin, local: Path | None, path: Path) -> None:
    if local and not local.is_file():
        raise network.Unavailable(f"{local} does not exist.", "Restore it, or resolve again.")
    with (
        local.open("rb") if local else download(origin.url, lambda size: None) as content,
        path.open("wb") as file,
    ):
        content.seek(0)
        shutil.copyfileobj(content, file)
    if (found := _sha256(path)) != origin.sha256:
        raise OutsideError(
            f"{network.redact(origin.url)} has sha256 {found}, not the locked {origin.sha256}.",
            "Try again; if it stays so, the file has changed: find out why before locking it anew.",
        )


def _checkout(origin: Origin, path: Path) -> None:
    """No remote is configured, so a password in the address is not stored."""
    path.mkdir()
    _git(path, "init", "--quiet")
    try:
        _git(path, "fetch", "--quiet", "--depth=1", "--", origin.url, origin.commit)
    except OutsideError:
        # Some servers hand out only what a branch or a tag names.
        _git(path, "fetch", "--quiet", "--tags", "--", origin.url, "+refs/heads/*:refs/fetched/*")
    _git(path, "checkout", "--quiet", "--detach", origin.commit)
    (path / ".git" / "FETCH_HEAD").unlink(missing_ok=True)
    remote = f"remote.origin.url={network.redact(origin.url)}"
    _git(path, "-c", remote, "submodule", "--quiet", "update", "--init", "--recursive")


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            # A fetched folder may come from another account.
            ["git", "-c", f"safe.directory={folder}", *arguments],
            cwd=folder,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_GIT_TIMEOUT_SECONDS,
        )
    except FileNotFoundError as error:
        raise OutsideError(
            "A source is a git repository, and git is missing.", "Install git."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise OutsideError("git did not finish in an hour.", "Check the network.") from error
    if done.returncode:
        raise OutsideError(
            f"git could not get {folder.name}: {network.redact(done.stderr.strip())}",
            "Check the address, the commit, your network and your credentials.",
        )
    return done.stdout.strip()
