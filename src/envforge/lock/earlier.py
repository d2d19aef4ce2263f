"""An earlier lock in the output folder: what to keep of it, and what changed since."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from envforge.errors import InputError
from envforge.lock.conda_lock import NewerFormat, read_lock
from envforge.model.lock import LOCK_FILENAME, Lock
from envforge.model.package import Package, normalize
from envforge.model.profile import kernel_holder
from envforge.model.roles import project_name

EVERYTHING = "*"


@dataclass(frozen=True, kw_only=True)
class Change:
    """A line of the spec that a repair rewrote, or a package that moved since the last lock."""

    kind: Literal["spec", "package"]
    name: str
    old: str | None
    new: str | None
    reason: str = ""


def read_earlier(folder: Path, platform: str, warnings: list[str]) -> Lock | None:
    path = folder / LOCK_FILENAME
    if not path.is_file():
        return None
    try:
        return read_lock(path, platform)
    except NewerFormat:
        raise  # it must not be overwritten unseen
    except InputError as error:
        warnings.append(f"The earlier lock is not kept: {error.message}")
        return None


def require_known(update: Collection[str], locks: Collection[Lock | None]) -> None:
    """Refuse to update a name that is in no lock. One is enough: a CPU target's has no NCCL."""
    packages = (p for lock in filter(None, locks) for p in (*lock.packages, *lock.source_builds))
    known = {project_name(package.name) for package in packages}
    unknown = {project_name(name) for name in update} - known
    if unknown and any(locks) and EVERYTHING not in update:
        raise InputError(
            f"--update {', '.join(sorted(unknown))}: the lock has no such package.",
            "Check the name, or pass --update alone to move everything.",
        )


def packages_to_keep(earlier: Lock | None, update: Collection[str]) -> list[Package]:
    if earlier is None or EVERYTHING in update:
        return []
    packages = [*earlier.packages, *earlier.source_builds]
    moving = {project_name(name) for name in update}
    holders = {kernel_holder(p) for p in packages if project_name(p.name) in moving}
    return [p for p in packages if project_name(p.name) not in moving and p.name not in holders]


def package_changes(earlier: Lock, lock: Lock) -> Iterator[Change]:
    old, new = _versions(earlier), _versions(lock)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            yield Change(kind="package", name=key[0], old=old.get(key), new=new.get(key))


def _versions(lock: Lock) -> dict[tuple[str, str], str]:
    """Each version, by name and manager: conda's tzdata and PyPI's are different packages."""
    built = {(p.name, p.manager): f"{p.version} (source build)" for p in lock.source_builds}
    return built | {
        (normalize(p.name), p.manager): f"{p.version} {p.build}".strip() for p in lock.packages
    }
