"""pylock.toml, the lock format of PEP 751."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging import pylock
from packaging.markers import Marker

from envforge.errors import InputError
from envforge.lock.listing import (
    Choice,
    Listing,
    Pin,
    applicable,
    as_location,
    is_wheel_for,
    pythons_to_check,
)
from envforge.lock.reader import LockText, reporting_malformed, require_known, wrong_platform
from envforge.model.package import Package, normalize
from envforge.model.platform import Platform
from envforge.model.release import Release
from envforge.system.credentials import redact


def read_listings(source: LockText, choice: Choice) -> list[Listing]:
    """One listing for each Python. `Pylock.select` would raise on the misfits that we report."""
    document, path = source.toml, source.path
    with reporting_malformed(path, "pylock.toml", "uv export --format pylock.toml"):
        lock = _validated(document, path, choice.platform)
        offered = {*(lock.extras or ()), *(lock.dependency_groups or ())}
        chosen = frozenset(map(normalize, choice.extras))
        require_known(path, "extra", chosen, offered)
        options = chosen or frozenset(offered)
        groups = options | set(lock.default_groups or ())

        def holds(marker: Marker, python: Release) -> bool:
            selected = {"extras": options, "dependency_groups": groups}
            environment: dict[str, Any] = {**choice.platform.marker_environment(python), **selected}
            return marker.evaluate(environment, "lock_file")

        pins = [(_pin(package, path), package.marker) for package in lock.packages]
        listings = [
            Listing(python=python, pins=applicable((p, not m or holds(m, python)) for p, m in pins))
            for python in pythons_to_check(path, str(lock.requires_python or ""), choice.python)
            if not lock.environments or any(holds(m, python) for m in lock.environments)
        ]
    if not listings:
        raise wrong_platform(path, choice.platform, map(str, lock.environments or ()))
    for listing in listings:
        for name, count in Counter(pin.name for pin in listing.pins).items():
            if count > 1:
                raise InputError(
                    f"{path} selects {name} {count} times.",
                    f"Choose with --extra from: {', '.join(sorted(offered))}."
                    if offered
                    else "Write the lock again.",
                )
    return listings


def _validated(document: dict[str, Any], path: Path, platform: Platform) -> pylock.Pylock:
    packages = []
    for entry in document["packages"]:
        if wheels := entry.get("wheels"):
            # Validating every system's wheels would take most of a check's time.
            kept = [wheel for wheel in wheels if is_wheel_for(platform, _location(wheel))]
            entry = {**entry, "wheels": kept or wheels[:1]}
            # uv lists a wheel of 2.5.1+cpu under version 2.5.1, which the validator refuses.
            entry.pop("version", None)
        packages.append(entry)
    try:
        return pylock.Pylock.from_dict({**document, "packages": packages})
    except pylock.PylockValidationError as error:
        raise InputError(
            f"{path} is not a valid pylock.toml: {redact(str(error))}.",
            "Write it again with the tool that made it, or update envforge.",
        ) from error


def _location(file: dict[str, Any]) -> str:
    return str(file.get("name") or file.get("url") or file["path"])


def _pin(package: pylock.Package, path: Path) -> Pin:
    files = tuple(_files(package, path))
    depends = package.dependencies
    return Pin(
        manager="pip",
        name=package.name,
        text=f"{package.name}=={files[0].version}",
        version=files[0].version,
        files=files,
        depends=None if depends is None else tuple(normalize(entry["name"]) for entry in depends),
    )


def _files(package: pylock.Package, path: Path) -> Iterator[Package]:
    found = Package(manager="pip", name=package.name, version=str(package.version or "0"))
    if tree := package.vcs or package.directory:
        url = as_location(getattr(tree, "url", None) or tree.path or "", path)
        yield replace(found, url=f"{package.vcs.type}+{url}" if package.vcs else url)
    for file in filter(None, (*(package.wheels or ()), package.sdist, package.archive)):
        url = as_location(file.url or file.path or "", path)
        found = replace(found, url=url, sha256=file.hashes.get("sha256"), size=file.size)
        if found.is_wheel:
            found = replace(found, version=found.filename.split("-")[1])
        yield found
