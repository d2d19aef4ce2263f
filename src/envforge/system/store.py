"""Files kept by hash, in the cache or in a folder that can be carried elsewhere.

A `Slot` is the place of one file. `verified` gives the file if it is there and whole, and `fill`
brings it. No file is trusted without being hashed, and none appears under its name half written.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envforge.errors import OutsideError
from envforge.system.cache import read_entry, write_entry
from envforge.system.credentials import redact


class Digest(NamedTuple):
    algorithm: str  # "sha256" or "md5"
    value: str


@dataclass(frozen=True)
class StoredFile:
    path: Path
    sha256: str


@dataclass(frozen=True)
class Slot:
    path: Path
    digest: Digest | None  # with none, the file is held to the hash that it arrived with
    partial_name: str = ".partial"

    @property
    def partial(self) -> Path:
        """Where the file grows, and where a later run goes on with it."""
        return self.path.with_name(self.partial_name)

    def verified(self) -> StoredFile | None:
        algorithm, expected = self.digest or ("sha256", read_entry(self._receipt))
        try:
            if file_digest(self.path, algorithm) != expected:
                return None
            sha256 = expected if algorithm == "sha256" else file_digest(self.path)
        except OSError:
            return None
        return StoredFile(self.path, sha256)

    def fill(self, url: str, obtain: Callable[[Path], object]) -> StoredFile:
        """`obtain` completes the file that it is given. The caller keeps other runs away."""
        if not self.digest:
            self.partial.unlink(missing_ok=True)  # with no hash, a bad resume would go unnoticed
        # Twice, because what an earlier run left, or a proxy sent, may be what is wrong.
        for _ in range(2):
            obtain(self.partial)
            algorithm, expected = self.digest or ("sha256", "")
            found = file_digest(self.partial, algorithm)
            if not self.digest:
                write_entry(self._receipt, found)
            if not self.digest or found == expected:
                path = self.partial.replace(self.path)
                return StoredFile(path, found if algorithm == "sha256" else file_digest(path))
            self.partial.unlink()
        raise OutsideError(
            f"{redact(url)} is not the file that was locked: its {algorithm} is {found}, "
            f"not the locked {expected}.",
            "A proxy or mirror may be damaging it; try again, or from another network.",
            "If its publisher replaced the file and you trust the new one, resolve again.",
        )

    @property
    def _receipt(self) -> Path:
        return self.path.with_name(".sha256")


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()
