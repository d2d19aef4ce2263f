"""Opening a package's file, on disk or on a server, and checking it against its listed hash."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from envforge.model.package import Package
from envforge.sources.archive import CorruptBinary, reporting_damage
from envforge.system import network
from envforge.system.http import ByteCounter, Http


@contextmanager
def open_package(
    package: Package, http: Http, count: ByteCounter = lambda _: None, *, whole: bool = False
) -> Iterator[IO[bytes]]:
    """Unless `whole`, a remote file is fetched by range requests as it is read."""
    path = network.local_path(package.url)
    if path is None:
        file = (http.download if whole else http.open)(package.url, count)
    elif path.is_file():
        file = path.open("rb")
    else:
        raise network.Unavailable(f"{path} does not exist.", "Check the path.")
    with file:
        try:
            with reporting_damage(package.filename):
                yield file
        except CorruptBinary:
            if path is None and package.sha256:
                _require_true_copy(package, file)
            raise


def _require_true_copy(package: Package, file: IO[bytes]) -> None:
    """Damage on the way is the server's fault, and must not pass for a fact about the package."""
    try:
        with_checked_hash(package, file)
    except CorruptBinary as error:
        raise network.Unreachable(f"Cannot use the download: {error}", *error.hints) from error


def with_checked_hash(package: Package, file: IO[bytes]) -> Package:
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    if package.sha256 not in (None, digest):
        raise CorruptBinary(
            f"{package.filename} has sha256 {digest}, not the {package.sha256} that is listed.",
            "Try again; if it stays so, tell whoever runs the channel or index.",
        )
    return replace(package, sha256=digest)
