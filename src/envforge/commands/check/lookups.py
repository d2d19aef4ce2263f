"""Where a check may look for what a lock leaves out. It never loads a solver to do so."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from envforge.errors import OutsideError
from envforge.matrix.store import Matrix
from envforge.model.lock import digest_of
from envforge.model.package import Package
from envforge.model.sources import Sources
from envforge.sources.contents import Contents
from envforge.sources.indexes import PipIndexes
from envforge.system.cache import read_entry, write_entry
from envforge.system.credentials import redact
from envforge.system.progress import Progress


class Lookups:
    def __init__(self, sources: Sources, matrix: Matrix, progress: Progress) -> None:
        self.sources = sources
        self.matrix = matrix
        self.settings = settings = matrix.settings
        self.progress = progress
        self.indexes = PipIndexes(sources, settings)
        self.contents = Contents(settings, offline=sources.offline)

    def recorded(self, addresses: Sequence[str], pin: str) -> list[Package]:
        """What these sources said of an exact pin before, so that a check needs no network."""
        return read_entry(self._entry(addresses, pin), list[Package]) or []

    def record(self, addresses: Sequence[str], pin: str, files: Sequence[Package]) -> None:
        """Only what remote sources said is kept: a folder can change, and is quick to read."""
        # Credentials are not stored, and without them the files could not be measured.
        urls = (*addresses, *(file.url for file in files))
        if files and not any(url.startswith("file:") or redact(url) != url for url in urls):
            with suppress(OutsideError):  # a read-only cache costs only time
                write_entry(self._entry(addresses, pin), [asdict(file) for file in files])

    def _entry(self, addresses: Sequence[str], pin: str) -> Path:
        return self.settings.cache_dir("pins", f"{digest_of([list(addresses), pin])}.json")
