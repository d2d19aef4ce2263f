"""Measuring what a path or a URL holds: a package, a library, a folder or an environment."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import IO
from urllib.parse import quote, urldefrag

from envforge.errors import InputError
from envforge.matrix.fatbin import MAGIC
from envforge.matrix.installed import measure_installed, read_prefix
from envforge.matrix.measure import Reading, measure_open
from envforge.matrix.measurement import Measurement
from envforge.matrix.scan import BINARY_STARTS, is_binary
from envforge.matrix.siblings import build_of
from envforge.matrix.store import Matrix
from envforge.model.package import Package
from envforge.sources.archive import (
    Member,
    conda_members,
    file_member,
    open_package,
    wheel_members,
    with_checked_hash,
)
from envforge.sources.metadata import dist_info_text, index_json, wheel_metadata, wheel_tag
from envforge.system.credentials import redact
from envforge.system.http import ByteCounter
from envforge.system.network import local_path

_KINDS = "Give a .conda, .tar.bz2 or .whl file, a library, a folder or an installed environment."


def is_prefix(location: str) -> bool:
    path = local_path(location)
    return bool(path and ((path / "conda-meta").is_dir() or (path / "pyvenv.cfg").is_file()))


def measure_prefix(location: str, *, full: bool) -> list[Measurement]:
    """The installed packages that hold GPU code or link to torch."""
    prefix = read_prefix(local_path(location) or Path(location))
    measured = (measure_installed(one, full=full) for one in prefix.in_use if one.binaries)
    return [m for m in measured if m.has_kernels or m.writes_ptx or m.framework]


def measure_location(
    location: str, matrix: Matrix, count: ByteCounter, *, full: bool
) -> Measurement:
    """The kind of a file is told by its content. A package's measurement enters the matrix."""
    path = local_path(location)
    if path and path.is_dir():
        path = path.resolve()
        folder = Package(manager="pip", name=path.name, version="", url=path.as_uri())
        return _measure_loose(folder, list(_files_under(path)), full=full)
    if path and not path.is_file():
        fault = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}.", _KINDS)
    if not path and not re.match(r"https?://[^/]", location):
        raise InputError(f"{redact(location)} is not a path or an http(s) URL.", _KINDS)

    url, fragment = (path.absolute().as_uri(), "") if path else urldefrag(location)
    stated = re.fullmatch(r"(?:sha256[=:])?([0-9a-f]{64})", fragment)
    unnamed = Package(manager="pip", name="", version="", url=url, sha256=stated and stated[1])
    with open_package(unnamed, matrix.settings.http, count, whole=full) as file:
        start = file.read(len(MAGIC))
        if start.startswith(BINARY_STARTS):
            library = Member(unnamed.filename, file.seek(0, io.SEEK_END), lambda: nullcontext(file))
            file.seek(0)
            named = replace(unnamed, name=unnamed.filename, sha256=None)
            return _measure_loose(named, [library], full=full)
        if not start.startswith((b"PK", b"BZh")):
            raise InputError(f"{unnamed.filename} is not a package or a library.", _KINDS)
        package = _identify(unnamed, file, is_zip=start.startswith(b"PK"))
        if path and not full:
            package = with_checked_hash(package, file)
        measured = measure_open(package, file, whole=full)
    keyed = replace(package, sha256=measured.sha256)
    known = matrix.find(keyed)
    # A sample does not displace a full scan, and nor does a copy displace a channel's file.
    if not known or (full and known.method != "full-scan"):
        matrix.add(keyed, replace(measured, source=known.source) if known else measured)
    return measured


def _identify(unnamed: Package, file: IO[bytes], *, is_zip: bool) -> Package:
    """Name a package by its own metadata, and give its URL its original file name."""
    names = zipfile.ZipFile(file).namelist() if is_zip else []
    if is_zip and not any(re.fullmatch(r"info-.*\.tar\.zst", name) for name in names):
        return _identify_wheel(unnamed, wheel_members(file))
    suffix = ".conda" if is_zip else ".tar.bz2"
    index = index_json(conda_members(file, suffix, "info"))
    if index is None:
        raise InputError(f"{unnamed.filename} is an archive, but not a conda package.", _KINDS)
    if not (index.name and index.version and index.build):
        raise ValueError("its index.json names no package")
    package = replace(unnamed, manager="conda", name=index.name, version=index.version)
    package = replace(package, build=index.build, depends=index.depends or ())
    subdir = index.subdir or package.platform
    if package.platform == subdir and build_of(package.filename) == package.build:
        return package
    filename = f"{package.name}-{package.version}-{package.build}{suffix}"
    return replace(package, url=f"{package.url.rpartition('/')[0]}/{subdir}/{quote(filename)}")


def _identify_wheel(unnamed: Package, members: list[Member]) -> Package:
    name, version, _ = wheel_metadata(members)
    if not (name and version):
        raise InputError(f"{unnamed.filename} is a zip file, but not a wheel.", _KINDS)
    if unnamed.is_wheel and unnamed.filename.count("-") >= 4:
        return replace(unnamed, name=name, version=unnamed.filename.split("-")[1])
    tag = wheel_tag(dist_info_text(members, "WHEEL"))
    filename = f"{name.replace('-', '_')}-{version}-{tag or 'py3-none-linux'}.whl"
    url = f"{unnamed.url.rpartition('/')[0]}/{quote(filename)}"
    return replace(unnamed, name=name, version=version, url=url)


def _measure_loose(package: Package, members: list[Member], *, full: bool) -> Measurement:
    """A library, or a folder of them, that is in no package."""
    reading = Reading(package)
    for member in filterfalse(is_binary, members):
        reading.read_facts(member)
    # Every file is tried, whatever its name: one that is not a library is left after 4 kB.
    for member in reading.binaries.in_order(members):
        if not reading.binaries.sampled:
            reading.binaries.read_binary(member, may_sample=not full)
    measured = reading.result("sample" if reading.binaries.sampled else "full-scan")
    return replace(measured, name=measured.filename, source="", platform="")


def _files_under(folder: Path) -> Iterator[Member]:
    def fail(error: OSError) -> None:
        raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                yield file_member(path, f"{folder.name}/{path.relative_to(folder)}")
