"""Finding the lock that a command was pointed at, and whether this machine can take it."""

from dataclasses import dataclass
from pathlib import Path

from envforge.errors import Refusal
from envforge.hardware.machine import Machine
from envforge.lock.conda_lock import parse_lock
from envforge.lock.location import find_lock
from envforge.model.lock import Lock
from envforge.system.files import read_text
from envforge.system.yamlfile import load_plain


@dataclass(frozen=True)
class LockFile:
    path: Path
    text: str
    lock: Lock

    @property
    def warnings(self) -> list[str]:
        if not self.lock.was_altered:
            return []
        return [
            f"{self.path} was changed after envforge wrote it, so it may no longer run on its "
            "target. `envforge check` tells; `envforge resolve` writes it again."
        ]


def open_lock(location: Path | None, preferred_platform: str | None = None) -> LockFile:
    """`preferred_platform` chooses among the platforms of another tool's lock."""
    path = find_lock(location)
    text = read_text(path)
    document = load_plain(text, path)
    metadata = document.get("metadata") if isinstance(document, dict) else None
    platforms = metadata.get("platforms") if isinstance(metadata, dict) else None
    platform = None
    if isinstance(platforms, list) and preferred_platform in platforms:
        platform = preferred_platform
    elif isinstance(platforms, list) and len(platforms) == 1:
        platform = platforms[0]
    return LockFile(path, text, parse_lock(document, path, platform))


def check_machine(file: LockFile, host: Machine) -> None:
    """Refuse another platform or an older glibc. No GPU is needed: login nodes install too."""
    lock, target = file.lock, file.lock.target
    if host.platform != lock.platform:
        raise Refusal(
            f"{file.path} is for {lock.platform}; this machine is {host.platform or 'not Linux'}.",
            f"Install it on a {lock.platform} machine; `envforge fetch --to FOLDER` works here.",
            *([f"Or resolve again with --platform {host.platform}."] if host.platform else []),
        )
    if host.glibc is None:
        raise Refusal(
            f"{file.path} needs glibc, and this machine has another C library.",
            "Install it on a distribution with glibc, or in a container of one.",
        )
    if target and target.glibc > host.glibc:
        raise Refusal(
            f"{file.path} is for glibc {target.glibc}; this machine has {host.glibc}, so its "
            "programs may not start.",
            f"Resolve again with --glibc {host.glibc}: that lock serves newer machines too.",
        )
