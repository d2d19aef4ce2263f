"""Where a locked source is: an archive, a git commit or a local folder. No I/O."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import parse_qs

from envforge.errors import InputError
from envforge.model.package import Package
from envforge.system.credentials import redact
from envforge.system.network import local_path

_AGAIN = "Write the lock again with `envforge resolve`."


@dataclass(frozen=True, kw_only=True)
class Origin:
    url: str  # may hold credentials
    sha256: str = ""
    commit: str = ""
    subdirectory: str = ""

    @classmethod
    def of(cls, source: Package) -> Self:
        # Both become parts of file names.
        if not all(re.fullmatch(r"\w[\w.!+-]*", text) for text in (source.name, source.version)):
            raise InputError(f"{str(source)!r} is not a package's name and version.", _AGAIN)
        url, _, fragment = source.url.partition("#")
        subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
        if subdirectory.startswith("/") or ".." in PurePosixPath(subdirectory).parts:
            raise InputError(
                f"The subdirectory {subdirectory} lies outside the source of {source.name}.",
                "Correct the requirement's #subdirectory=.",
            )
        if git := re.fullmatch(r"git\+(.+)@([0-9a-f]{40})", url):
            return cls(url=git[1], commit=git[2], subdirectory=subdirectory)
        is_hashed = re.fullmatch("[0-9a-f]{64}", source.sha256 or "")
        if url.startswith("git+") or not (is_hashed or url.startswith("file:")):
            raise InputError(f"{redact(url)} is locked by neither hash nor commit.", _AGAIN)
        return cls(url=url, sha256=is_hashed[0] if is_hashed else "", subdirectory=subdirectory)

    @property
    def folder(self) -> Path | None:
        """A local folder, which has no hash and is built as it stands."""
        return None if self.sha256 or self.commit else local_path(self.url)
