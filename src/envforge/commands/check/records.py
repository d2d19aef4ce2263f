"""What channels and indexes said of exact pins, kept so that the next check needs no network."""

from collections.abc import Sequence
from dataclasses import asdict

from envforge.errors import OutsideError
from envforge.model.lock import digest_of
from envforge.model.package import Package
from envforge.system.cache import read_entry, write_entry
from envforge.system.credentials import redact
from envforge.system.settings import Settings


class Records:
    """Only what remote sources said is kept: a folder can change, and is quick to read."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.cache_dir("pins")

    def get(self, sources: Sequence[str], pin: str) -> list[Package] | None:
        rows = read_entry(self._folder / _name(sources, pin))
        try:
            found = [Package(**{**row, "depends": tuple(row["depends"])}) for row in rows]
        except (KeyError, TypeError):
            return None
        return found or None

    def put(self, sources: Sequence[str], pin: str, packages: Sequence[Package]) -> None:
        # Credentials are not stored, and without them the files could not be measured.
        addresses = (*sources, *(package.url for package in packages))
        if not packages or any(url.startswith("file:") or redact(url) != url for url in addresses):
            return
        try:
            write_entry(self._folder / _name(sources, pin), [asdict(p) for p in packages])
        except OutsideError:
            return  # a read-only cache costs only time


def _name(sources: Sequence[str], pin: str) -> str:
    return f"{digest_of([list(sources), pin])}.json"
