"""The folder that an environment is made in, and the journal of what was done to it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from envforge.errors import InputError
from envforge.matrix.installed import Prefix
from envforge.model.lock import OWN_FOLDER
from envforge.system.cache import read_entry, write_entry
from envforge.system.disk import exclusive, writing_to
from envforge.system.progress import Progress

UNFINISHED = OWN_FOLDER / "unfinished"
_JOURNAL = OWN_FOLDER / "journal.json"
_CHOOSE_ANOTHER = "Give -p a folder that is new or empty."


@dataclass
class Journal:
    """Written before each step, so that a run that was killed can be finished by the next."""

    prefix: str
    # What each pip package and source build was made from; "" until it is whole.
    pip: dict[str, str] = field(default_factory=dict)
    # The conda packages that a step is linking or unlinking, and the files that it may write.
    unsettled: list[str] = field(default_factory=list)
    writing: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return Path(self.prefix)

    def save(self) -> None:
        write_entry(self.path / _JOURNAL, asdict(self))


def is_ours(prefix: Path) -> bool:
    return (prefix / _JOURNAL).exists()


def choose_prefix(given: Path) -> Path:
    """The path to install to, if envforge made that folder or it holds nothing. Writes nothing."""
    # Links are not resolved: on a cluster they may lead elsewhere on each node.
    prefix = Path(os.path.abspath(given.expanduser()))  # noqa: PTH100
    if not str(prefix).isprintable() or {":", ";"} & set(str(prefix)):
        raise InputError(
            f"{str(prefix)!r} cannot go on a search path: it has a colon, a semicolon or a "
            "control character.",
            "Give -p another folder.",
        )
    if os.path.lexists(prefix) and not prefix.is_dir():
        raise InputError(f"{prefix} is not a folder.", _CHOOSE_ANOTHER)
    # Blank first: another run may be writing the journal, and after it the rest, right now.
    if not _is_blank(prefix) and not is_ours(prefix):
        raise InputError(
            f"{prefix} is not empty, and envforge did not make it; nothing in it was changed.",
            _CHOOSE_ANOTHER,
        )
    made_at = _read_journal(prefix).path
    if made_at.resolve() != prefix.resolve():
        raise InputError(
            f"{prefix} was made at {made_at}, and its files still name that path.",
            "Move it back, or install into a new folder.",
        )
    return made_at


def _is_blank(prefix: Path) -> bool:
    """Empty, but for what a run that was killed at its very start leaves."""
    return all(
        entry in (prefix / OWN_FOLDER.parent, prefix / OWN_FOLDER)
        for folder in (prefix, prefix / OWN_FOLDER.parent)
        if folder.is_dir()
        for entry in folder.iterdir()
    )


def _read_journal(prefix: Path) -> Journal:
    """An empty journal if none can be read; the pip packages are then installed again."""
    return read_entry(prefix / _JOURNAL, Journal) or Journal(str(prefix))


@contextmanager
def claim(prefix: Path, progress: Progress) -> Iterator[Journal]:
    """Mark the folder as envforge's, and keep other runs out of it."""
    waiting = f"Waiting for another envforge that is installing into {prefix}"
    with exclusive(prefix / OWN_FOLDER / "install.lock", lambda: progress(waiting)):
        journal = _read_journal(prefix)
        journal.save()
        yield journal


@contextmanager
def scratch_folder(prefix: Path) -> Iterator[Path]:
    """An empty folder in the prefix: /tmp is often small, and files here can be hard-linked."""
    folder = prefix / OWN_FOLDER / "scratch"
    shutil.rmtree(folder, ignore_errors=True)
    with writing_to(prefix):
        folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_files(prefix: Path, paths: Iterable[Path]) -> None:
    """Remove files, their bytecode and the folders left empty, but nothing outside the prefix."""
    root = prefix.resolve()
    folders: dict[Path, Path] = {}
    for path in paths:
        if path.parent not in folders:
            folders[path.parent] = path.parent.resolve()
        file = folders[path.parent] / path.name
        if file.is_relative_to(root) and (file.is_symlink() or file.is_file()):
            file.unlink()
            if file.suffix == ".py":
                for compiled in (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc"):
                    compiled.unlink()
    for folder in sorted(set(folders.values()), reverse=True):
        for candidate in (folder / "__pycache__", folder, *folder.parents):
            if root in candidate.parents:
                with suppress(OSError):
                    candidate.rmdir()


def sweep(journal: Journal, found: Prefix) -> None:
    """Remove what an interrupted step wrote and no package has come to own."""
    owned = {one.root / name for one in found.installed if one.is_recorded for name in one.files}
    sites = {site.resolve() for site in found.path.glob("lib/python*/site-packages")}
    written = {found.path / name for name in journal.writing}
    for name in journal.writing:
        if name.startswith("site-packages/"):
            written.update(site.parent / name for site in sites)
    remove_files(journal.path, written - owned)
    journal.writing = []
    journal.save()


def is_intact(root: Path, files: Iterable[str]) -> bool:
    return all(os.path.lexists(f"{root}/{name}") for name in files if not name.endswith(".pyc"))
