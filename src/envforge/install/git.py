"""A locked commit of a git repository, as one archive that can be stored like any file."""

import re
import shutil
import tarfile
from pathlib import Path

from envforge.errors import InputError, OutsideError
from envforge.system.git import run_git
from envforge.system.network import redact


def is_repository(url: str) -> bool:
    return url.startswith("git+")


def archive_commit(url: str, archive: Path) -> None:
    """The history goes in too, because many projects take their version from its tags."""
    remote, _, commit = url.partition("#")[0].removeprefix("git+").rpartition("@")
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise InputError(
            f"{redact(url)} does not name a commit.", "Write the lock with `envforge resolve`."
        )
    checkout = archive.with_name(".checkout")
    shutil.rmtree(checkout, ignore_errors=True)
    checkout.mkdir()
    try:
        run_git(checkout, remote, "clone", "--no-checkout", "--no-local", "--", remote, ".")
        try:
            run_git(checkout, remote, "cat-file", "-e", commit)
        except OutsideError:  # on no branch, as a pull request's commit is
            run_git(checkout, remote, "fetch", "origin", commit)
        run_git(checkout, remote, "checkout", "--detach", commit)
        run_git(checkout, remote, "submodule", "update", "--init", "--recursive")
        run_git(checkout, remote, "remote", "set-url", "--", "origin", redact(remote))
        with tarfile.open(archive, "w") as tar:
            tar.add(checkout, "checkout")
    finally:
        shutil.rmtree(checkout, ignore_errors=True)
