"""One environment as any tool's lock lists it, and what to choose where a lock holds several."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urldefrag

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from envforge.errors import InputError
from envforge.model.package import Manager, Package
from envforge.model.release import Release
from envforge.model.request import Request

OLDEST_PYTHON_MINOR = 7
NEWEST_PYTHON_MINOR = 16

_CONDA_FILE = re.compile(r"([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)$")


@dataclass(frozen=True, kw_only=True)
class Choice:
    platform: str
    python: Release | None = None
    environments: tuple[str, ...] = ()  # pixi's
    extras: tuple[str, ...] = ()  # and dependency groups


@dataclass(frozen=True, kw_only=True, eq=False)
class Pin:
    """A package whose file or dependencies are still to be found."""

    manager: Manager
    name: str
    text: str  # as the lock asks for it
    version: str = ""  # empty unless it names one version
    build: str = ""  # empty unless it names one build
    channel: str | None = None
    hashes: frozenset[str] = frozenset()  # sha256
    files: tuple[Package, ...] | None = None  # the candidates, where the lock lists them
    depends: tuple[str, ...] | None = None  # None where the lock does not say


@dataclass(frozen=True, kw_only=True)
class Listing:
    environment: str = ""
    python: Release | None = None
    packages: tuple[Package, ...] = ()  # each with its file and dependencies
    pins: tuple[Pin, ...] = ()
    request: Request = field(default_factory=Request)  # for the channels and indexes it names
    is_closed: bool = True  # its tool installs nothing that it does not list
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@contextmanager
def reporting_malformed(path: Path, kind: str, command: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else "an entry is malformed"
        raise InputError(
            f"{path} is not a whole {kind}: {fault}.",
            f"Restore it from version control, or write it again with `{command}`.",
        ) from error


def wrong_platform(path: Path, platform: str, present: Iterable[str]) -> InputError:
    return InputError(
        f"{path} has no packages for {platform}; it has {', '.join(present) or 'none'}.",
        "Choose one with --platform, or lock again for this one.",
    )


def as_location(location: str, lock: Path) -> str:
    """A URL stays; a path is relative to the lock."""
    return location if "://" in location else (lock.parent / location).resolve().as_uri()


def conda_file(url: str) -> Package:
    """The build that a URL names, with the hash after its `#`. Raises ValueError."""
    url, fragment = urldefrag(url)
    match = _CONDA_FILE.search(unquote(url))
    if not match:
        raise ValueError(url)
    digest = fragment.lower().removeprefix("sha256:").removeprefix("sha256=")
    return Package(
        manager="conda",
        name=match[1].lower(),
        version=match[2],
        build=match[3],
        url=url,
        sha256=digest if len(digest) == 64 else None,
        md5=digest if len(digest) == 32 else None,
    )


def machine_of(platform: str) -> str:
    return "aarch64" if platform == "linux-aarch64" else "x86_64"


def may_suit(filename: str, platform: str) -> bool:
    """A quick sieve for wheels: most of a lock's are for other systems."""
    tags = filename.rpartition("-")[2]
    is_linux = "linux" in tags and "musl" not in tags and machine_of(platform) in tags
    return is_linux or tags == "any.whl"


@lru_cache(maxsize=4096)
def _marker(text: str) -> Marker:
    return Marker(text)


@lru_cache(maxsize=16384)
def marker_holds(text: str, platform: str, python: Release) -> bool:
    return _marker(text).evaluate(marker_environment(platform, python))


def marker_environment(platform: str, python: Release) -> dict[str, str]:
    """Markers such as `>= "3.11.4"` are read for the newest release of the series."""
    return {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.99",
        "os_name": "posix",
        "platform_machine": machine_of(platform),
        "platform_python_implementation": "CPython",
        "platform_release": "4.18.0",
        "platform_system": "Linux",
        "python_full_version": f"{python}.99",
        "python_version": str(python),
        "sys_platform": "linux",
    }


def pythons_to_check(path: Path, required: str, chosen: Release | None) -> list[Release]:
    """The chosen Python, or else each that the lock allows."""
    allowed = SpecifierSet(required)
    known = (Release(3, minor) for minor in range(OLDEST_PYTHON_MINOR, NEWEST_PYTHON_MINOR + 1))
    pythons = [
        python
        for python in ([chosen] if chosen else known)
        if any(allowed.contains(f"{python}.{patch}") for patch in (*range(30), 99))
    ]
    if not pythons:
        raise InputError(
            f"{path} is for Python {required}{f', not {chosen}' if chosen else ''}.",
            "Choose a Python in that range with --python.",
        )
    return pythons


def require_known(path: Path, kind: str, chosen: Iterable[str], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in chosen:
        if name not in known:
            raise InputError(
                f"{path} has no {kind} called {name}.",
                f"Choose from: {', '.join(known)}." if known else f"Leave out --{kind}.",
            )
