"""Python metadata read from inside packages, by range request, and cached by hash."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec
from packaging.version import InvalidVersion, Version

from envforge.errors import OutsideError
from envforge.model.framework import frameworks
from envforge.model.package import Package, normalize, version_key
from envforge.model.roles import project_name
from envforge.system.cache import read_sealed, write_sealed
from envforge.system.credentials import redact
from envforge.system.network import Unavailable, local_path
from envforge.system.settings import Settings

if TYPE_CHECKING:
    from envforge.sources.source_release import SourceFacts

_WORKERS = 8
_EXTRA = re.compile(r";.*\bextra\b")
_DIST_INFO = re.compile(
    r"(?:^|/)site-packages/([^/-]+)-([^/-]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info(?:/|$)"
)


@dataclass(frozen=True)
class Distribution:
    """A Python project that a conda package installs."""

    name: str
    version: str  # as pip requirements should see it
    installed_version: str  # as its own metadata has it: conda's torch 2.5.1 says 2.5.1.post303
    package: Package


class Contents:
    def __init__(self, settings: Settings, *, offline: bool) -> None:
        self._settings = settings
        self._offline = offline
        self._known: dict[tuple[str, str], Any] = {}

    def distributions(self, packages: Sequence[Package]) -> dict[str, Distribution]:
        hosts = {framework.conda_name for framework in frameworks().values()}
        python = [p for p in packages if "python" in p.dependency_names or p.name in hosts]
        listings = self._read_all("distributions", python, _read_distributions)
        found: dict[str, Distribution] = {}
        for package, listing in zip(python, listings, strict=True):
            own_name = project_name(package.name)
            if listing is None or (package.name in hosts and own_name not in listing):
                listing = {**(listing or {}), own_name: package.version}
            for name, version in listing.items():
                if name not in found or name == own_name:
                    shown = _pip_version(package, version, is_main=name == own_name)
                    found[name] = Distribution(name, shown, version, package)
        return found

    def extra_requirements(self, distribution: Distribution) -> list[str]:
        """What the extras of a conda-installed project would add."""
        (by_name,) = self._read_all("extras", [distribution.package], _read_extras)
        return list((by_name or {}).get(distribution.name, ()))

    def with_requirements(self, packages: Sequence[Package]) -> list[Package]:
        wheels = [package for package in packages if package.is_wheel]
        found = dict(zip(wheels, self._read_all("requires", wheels, _read_requires), strict=True))
        return [replace(p, depends=tuple(found.get(p) or p.depends)) for p in packages]

    def source_facts(self, source: Package) -> "SourceFacts":
        from envforge.sources.source_release import SourceFacts, read_source

        is_fixed = source.sha256 or re.search(r"@[0-9a-f]{40}\b", source.url)
        entry = self._entry("sources", source) if is_fixed else None
        if ("source", source.url) not in self._known:
            if not (facts := entry and read_sealed(entry)):
                self._require_reachable(source)
                facts = msgspec.to_builtins(read_source(source, self._settings))
                if entry:
                    write_sealed(entry, facts)
            self._known["source", source.url] = facts
        return msgspec.convert(self._known["source", source.url], SourceFacts)

    def _require_reachable(self, package: Package) -> None:
        if self._offline and not local_path(package.url.removeprefix("git+")):
            raise OutsideError(
                f"The cache does not have the metadata of {package.filename}.",
                "Run once without --offline, with the same ENVFORGE_CACHE_DIR.",
            )

    def _read_all(
        self, kind: str, packages: Sequence[Package], read: Callable[[Package, IO[bytes]], Any]
    ) -> list[Any]:
        missing = []
        for package in packages:
            if (kind, package.url) not in self._known:
                entry = self._entry(kind, package)
                cached = read_sealed(entry) if entry else None
                self._known[kind, package.url] = cached
                if cached is None:
                    missing.append(package)
        if missing:
            pool = ThreadPoolExecutor(_WORKERS)
            try:
                values = pool.map(lambda package: self._fetch(kind, package, read), missing)
                self._known.update(zip(((kind, p.url) for p in missing), values, strict=True))
            finally:
                # Ctrl-C must not wait for a server that has stalled.
                pool.shutdown(wait=False, cancel_futures=True)
        return [self._known[kind, package.url] for package in packages]

    def _fetch(self, kind: str, package: Package, read: Callable[[Package, IO[bytes]], Any]) -> Any:
        from envforge.sources.archive import CorruptBinary
        from envforge.sources.package_file import open_package

        self._require_reachable(package)
        try:
            with open_package(package, self._settings.http) as file:
                value = read(package, file)
        except (Unavailable, CorruptBinary):
            return None
        if entry := self._entry(kind, package):
            write_sealed(entry, value)
        return value

    def _entry(self, kind: str, package: Package) -> Path | None:
        """Where the cache keeps what was read. None for a local file with no hash."""
        key = normalize(package.sha256 or package.md5 or "")
        if not key and local_path(package.url):
            return None
        key = key or hashlib.sha256(redact(package.url).encode()).hexdigest()
        return self._settings.cache_dir(kind, f"{key}.json")


def _pip_version(package: Package, installed: str, *, is_main: bool) -> str:
    try:
        own = Version(installed)
    except InvalidVersion:
        return str(version_key(package.version))
    conda = version_key(package.version)
    is_placeholder = not any(own.release)
    is_same_release = Version(own.base_version) == Version(conda.base_version)
    return str(conda if is_same_release or (is_main and is_placeholder) else own)


def _read_distributions(package: Package, file: IO[bytes]) -> dict[str, str] | None:
    from envforge.sources.archive import conda_members

    for member in conda_members(file, package.filename, "info"):
        if member.path == "info/paths.json":
            paths = [entry["_path"] for entry in json.loads(member.read_text())["paths"]]
        elif member.path == "info/files":
            paths = member.read_text().splitlines()
        else:
            continue
        matches = filter(None, map(_DIST_INFO.search, paths))
        return {normalize(match[1]): match[2] for match in matches}
    return None


def _read_extras(package: Package, file: IO[bytes]) -> dict[str, list[str]]:
    from envforge.sources.archive import conda_members
    from envforge.sources.metadata import parse_metadata

    return {
        normalize(match[1]): [*filter(_EXTRA.search, parse_metadata(member.read_text()).requires)]
        for member in conda_members(file, package.filename, "pkg")
        if member.name == "METADATA" and (match := _DIST_INFO.search(member.path))
    }


def _read_requires(_package: Package, file: IO[bytes]) -> list[str]:
    from envforge.sources.archive import wheel_members
    from envforge.sources.metadata import wheel_metadata

    return list(wheel_metadata(wheel_members(file)).requires)
