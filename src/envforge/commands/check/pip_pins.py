"""Finding the file that pip would install for each pin."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.commands.check.builds import Builds, MatrixBuild, as_named, as_unpinned
from envforge.commands.check.lookups import Lookups
from envforge.compat.environment import Gap
from envforge.compat.gaps import LookupFailed, NoFile, NotFound, Unpinned
from envforge.engines.pip_urls import index_urls
from envforge.errors import OutsideError
from envforge.lock.listing import Pin
from envforge.model.package import Package, version_key
from envforge.model.profile import may_hold_gpu_code, may_use_gpu, profile_of
from envforge.model.release import Release
from envforge.model.roles import TOOLKIT_PARTS, is_gpu_name, listed, role_of
from envforge.model.target import Target
from envforge.sources import torch_index
from envforge.system.threads import in_parallel


class PipPins:
    """`builds` uses only what is at hand; `look_up` asks the indexes for what it wanted."""

    def __init__(self, lookups: Lookups, target: Target, *, is_python_open: bool) -> None:
        self._lookups = lookups
        self._is_python_open = is_python_open
        self._target = target
        self._at_hand: dict[Pin, list[Package]] = {}
        self._listed: dict[Pin, list[Package]] = {}
        self._failures: dict[Pin, LookupFailed] = {}
        self._newest: dict[Pin, Package] = {}

    def builds(self, pins: Iterable[Pin], python: Release | None) -> Builds:
        builds = Builds()
        for pin in pins:
            if pin.files is not None:
                self._add_best(builds, pin, pin.files, python)
            elif not pin.version:
                self._add_unpinned(builds, pin)
            elif role_of(pin.name) in TOOLKIT_PARTS:
                builds.packages.append(as_named(pin))
            elif self._listed.get(pin):
                self._add_best(builds, pin, self._listed[pin], python)
            elif self._is_settled(pin, python):
                self._add_best(builds, pin, self._known(pin), python)
            else:
                self._add_unlisted(builds, pin, python)
        return builds

    def look_up(self, pins: Sequence[Pin]) -> None:
        self._lookups.progress(f"Looking up {len(pins)} pip package{'s' * (len(pins) > 1)}")
        in_parallel(self._look_up, pins)

    def requirements(self, wheel: Package) -> Package | None:
        """The wheel with its own dependencies; None if it cannot be read."""
        try:
            return self._lookups.contents.with_requirements([wheel])[0]
        except OutsideError:
            return None

    def _add_best(
        self, builds: Builds, pin: Pin, files: Sequence[Package], python: Release | None
    ) -> None:
        if file := self._best(files, python):
            package = replace(file, depends=pin.depends) if pin.depends else file
            builds.packages.append(package)
            if pin.depends is None:
                builds.without_metadata.append(package)
            builds.second_choices += any(_merit(other) > _merit(file) for other in files)
            return
        reason = NoFile(python, self._target.platform, by_hash=bool(pin.hashes))
        builds.gaps.append(Gap(as_named(pin), reason))

    def _add_unlisted(self, builds: Builds, pin: Pin, python: Release | None) -> None:
        named = as_named(pin)
        is_looked_up = pin in self._failures or pin in self._listed
        if not is_looked_up:
            builds.wanted.append(pin)
        known = self._known(pin)
        if pin in self._failures and known and not isinstance(known[0], MatrixBuild):
            self._add_best(builds, pin, known, python)
        elif pin in self._failures and (sibling := self._best(known, None)):
            builds.packages.append(sibling)
            builds.stand_ins.append(sibling)
            builds.second_choices += 1
        elif is_looked_up and pin.depends is not None and not may_use_gpu(named):
            builds.add_harmless(named)
        elif pin in self._failures:
            builds.leave_open(named, self._failures[pin])
        else:
            builds.leave_open(named, NotFound("pip", bool(pin.hashes), "+" in pin.version))

    def _add_unpinned(self, builds: Builds, pin: Pin) -> None:
        package = as_unpinned(pin)
        newest = self._newest.get(pin)
        if may_hold_gpu_code(package) or (newest and may_hold_gpu_code(newest)):
            builds.leave_open(package, Unpinned())
        elif newest:
            builds.add_harmless(package, newest)
        else:
            if pin not in self._failures:
                builds.wanted.append(pin)
            builds.leave_open(package, Unpinned(self._failures.get(pin)))

    def _best(self, files: Iterable[Package], python: Release | None) -> Package | None:
        """A wheel that needs too new a glibc still beats a source archive, and is reported."""
        platform, ranks = self._target.platform, {}
        for file in files:
            glibc = platform.wheel_glibc(file.filename)
            if not file.is_wheel:
                ranks[file] = (_merit(file), False, False, 0)
            elif glibc and (python is None or platform.takes_wheel(file.filename, python, glibc)):
                fits = glibc <= self._target.glibc
                nearness = glibc.minor if fits else -glibc.minor
                ranks[file] = (_merit(file), fits, "-cp3" in file.filename, nearness)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _is_settled(self, pin: Pin, python: Release | None) -> bool:
        """Whether the files at hand will do. A missing wheel may have appeared since: look it up.

        Not where every Python is tried: some lack wheels for good, and each check would ask again.
        """
        known = self._known(pin)
        if self._is_python_open and known and not isinstance(known[0], MatrixBuild):
            return True
        wheels = [file for file in known if file.is_wheel]
        return self._best(wheels or known, python) is not None

    def _known(self, pin: Pin) -> list[Package]:
        if pin not in self._at_hand:
            files = self._lookups.recorded(self._addresses, pin.text) or self._from_matrix(pin)
            self._at_hand[pin] = _with_listed_hash(files, pin)
        return self._at_hand[pin]

    def _from_matrix(self, pin: Pin) -> list[Package]:
        """Another index may have other files under the same version, so a hash must say so."""
        is_pypi_alone = self._addresses == ("pypi",)
        return [
            MatrixBuild.of(row, pin)
            for row in self._lookups.matrix.builds(pin.name)
            if row.filename.endswith(".whl")
            and version_key(row.version) == version_key(pin.version)
            and (
                row.sha256 in pin.hashes or (row.sha256 and is_pypi_alone and row.source == "pypi")
            )
        ]

    @cached_property
    def _addresses(self) -> tuple[str, ...]:
        sources = self._lookups.sources
        main, extras = index_urls(sources, self._lookups.settings)
        indexes = () if sources.no_index else (main or "pypi", *extras)
        settings = ["torch-index"] * sources.torch_index
        settings += [str(sources.exclude_newer)] if sources.exclude_newer else []
        return (*indexes, *sources.find_links, *settings)

    def _look_up(self, pin: Pin) -> None:
        wanted = SpecifierSet(pin.text.removeprefix(pin.name))
        try:
            files = [*self._own_index_files(pin), *self._lookups.indexes.builds(pin.name)]
        except OutsideError as error:
            outage, offline = LookupFailed("index", _host_fault(error)), LookupFailed("offline")
            self._failures[pin] = offline if self._lookups.sources.offline else outage
            return
        files = list(wanted.filter(files, key=lambda file: file.version))
        if pin.version:
            files = [f for f in files if not re.search(r"-(macosx|win|musl)", f.filename)] or files
            self._lookups.record(self._addresses, pin.text, files)
            self._listed[pin] = _with_listed_hash(files, pin)
        elif (newest := self._best(files, None)) and newest.is_wheel:
            if read := self.requirements(newest):
                self._newest[pin] = read
            else:
                self._failures[pin] = LookupFailed("wheel")
        else:
            self._failures[pin] = LookupFailed("no-wheel")

    def _own_index_files(self, pin: Pin) -> list[Package]:
        """With --torch-index, a local version such as +cu118 names the index to look in."""
        indexes, variant = self._lookups.indexes, pin.version.partition("+")[2]
        if not (self._lookups.sources.torch_index and variant and is_gpu_name(pin.name)):
            return []
        profile = profile_of(as_named(pin))
        if pin.name in listed().pyg_extensions and profile.built_against:
            page = torch_index.pyg_page(indexes, f"{profile.built_against}.0", profile.toolkit)
            return [file for file in indexes.page(page) if file.name == pin.name] if page else []
        return torch_index.torch_index_files(indexes, pin.name, [variant])


def _merit(file: Package) -> tuple[Version, bool]:
    """As pip has it: 2.5.1+cu118 beats 2.5.1, and then a wheel beats a source archive."""
    return version_key(file.version), file.is_wheel


def _with_listed_hash(files: Iterable[Package], pin: Pin) -> list[Package]:
    """Where an index lists no hash, pip finds out only once it has the file."""
    return [f for f in files if not pin.hashes or not f.sha256 or f.sha256 in pin.hashes]


def _host_fault(error: OutsideError) -> str:
    """Without the project's name, so that one outage reads as one reason."""
    return re.sub(r"(://[^/\s]+)\S*", r"\1", error.message).rstrip(".")
