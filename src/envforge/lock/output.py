"""The files that a lock is written to, and those that it must not replace."""

from collections.abc import Iterable
from pathlib import Path

from envforge.errors import InputError
from envforge.lock.conda_lock import render_lock
from envforge.lock.environment_yml import render_environment
from envforge.model.lock import ENVIRONMENT_FILENAME, LOCK_FILENAME, Lock


def lock_files(lock: Lock, folder: Path) -> dict[Path, str]:
    return {
        folder / LOCK_FILENAME: render_lock(lock),
        folder / ENVIRONMENT_FILENAME: render_environment(lock),
    }


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is also an input, or an environment.yml that a person wrote."""
    inputs = list(inputs)
    for output in filter(Path.is_file, outputs):
        if any(output.samefile(path) for path in inputs if path.exists()):
            fault = "is an input"
        elif output.name == ENVIRONMENT_FILENAME and not _is_ours(output):
            fault = "was not written by envforge"
        else:
            continue
        raise InputError(
            f"{output} {fault}, and would be overwritten.", "Choose another folder with -o."
        )


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b"by envforge" in file.read(200)
