"""Why the framework in a lock is not a newer one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from envforge.compat.imports import needs_of
from envforge.compat.links import stated_glibc
from envforge.compat.violations import Severity, Violation
from envforge.model.framework import TORCH, frameworks
from envforge.model.package import Package, version_key
from envforge.model.profile import profile_of
from envforge.model.release import Release
from envforge.model.roles import project_name
from envforge.solve import pins
from envforge.solve.catalog import Catalog
from envforge.solve.causes import Cause, Why
from envforge.solve.problem import Solved
from envforge.solve.torch_variants import index_hint


class NewerReleases:
    def __init__(self, catalog: Catalog, solved: Solved, locked: Package) -> None:
        self._catalog = catalog
        self._solved = solved
        self._locked = locked
        self._project = project_name(locked.name)
        specs = pins.specs_of(catalog.problem.request)
        self._specs = [spec for spec in specs if pins.project_of(spec) == self._project]
        is_by_url = any(getattr(spec, "url", None) for spec in self._specs)
        builds = [] if is_by_url else catalog.builds(locked.manager, locked.name)
        self._newer: defaultdict[str, list[Package]] = defaultdict(list)
        for build in sorted(builds, key=lambda build: version_key(build.version)):
            version = version_key(build.version)
            is_newer = version_key(version.public) > version_key(locked.version)
            if is_newer and not version.is_prerelease:
                self._newer[version.public].append(build)

    def causes(self) -> dict[str, Cause]:
        """By version, oldest first."""
        return {version: self._cause(version) for version in self._newer}

    def index_hints(self) -> Iterator[Cause]:
        """The newest torch that PyPI has no fit wheel of, and that PyTorch's index should have."""
        if self._locked.name != TORCH or self._catalog.problem.sources.uses_torch_index:
            return
        for version, builds in reversed(self._newer.items()):
            is_wanted = all(pins.allows(spec, version) for spec in self._specs)
            # The index's wheels are for the same Pythons and glibc as PyPI's.
            cause = self._held_back(version, builds)
            # torch's own family and extensions would move with it.
            holder = cause.fault.package.name if isinstance(cause.fault, Violation) else ""
            is_free = cause.why is Why.HELD_BACK or frameworks()[TORCH].is_tied_to(holder)
            hint = index_hint(self._catalog.target, version)
            if hint and is_wanted and is_free and all(map(self._catalog.screen, builds)):
                yield hint
                return

    def _cause(self, version: str) -> Cause:
        if spec := next((s for s in self._specs if not pins.allows(s, version)), None):
            return Cause(Why.PINNED, spec=spec)
        builds = self._newer[version]
        if self._catalog.target.gpus and self._locked.manager == "conda":
            builds = [build for build in builds if profile_of(build).uses_cuda]
            if not builds:
                return Cause(Why.CPU_BUILDS_ONLY)
        if fit := [build for build in builds if not self._catalog.fault(build)]:
            return self._held_back(version, fit)
        oldest_cuda = min(builds, key=lambda build: str(profile_of(build).toolkit))
        return Cause(Why.UNFIT, fault=self._catalog.fault(oldest_cuda))

    def _held_back(self, version: str, builds: Sequence[Package]) -> Cause:
        """For a release whose builds are not unfit in themselves."""
        target, python = self._catalog.target, Release.parse(self._solved.base.python or "0")
        if self._locked.manager == "conda":
            tags = (f"py{python.major}{python.minor}", f"py{python}")
            is_pinned = any(
                s.name == "python" and s.version for s in self._catalog.problem.request.conda
            )
            if is_pinned and not any(tag in build.build for build in builds for tag in tags):
                return Cause(Why.NO_BUILD_FOR_PYTHON, version=python)
        else:
            floor = min(filter(None, (stated_glibc(b, target.platform) for b in builds)))
            if floor > target.glibc:
                return Cause(Why.NEEDS_GLIBC, version=floor)
            if not any(target.platform.takes_wheel(build.filename, python) for build in builds):
                return Cause(Why.NO_WHEEL_FOR_PYTHON, version=python)
        violation = next(self._violations(version), None)
        return Cause(Why.UNFIT, fault=violation) if violation else Cause(Why.HELD_BACK)

    def _violations(self, version: str) -> Iterator[Violation]:
        """What the locked packages need of this version, and what the search met with it."""
        cuda, constraints = self._catalog.target.cuda, self._solved.constraints
        for unmet in (one for p in self._solved.packages for one in needs_of(p, cuda)):
            is_about_it = unmet.need.project == self._project and unmet.severity is Severity.ERROR
            if is_about_it and not unmet.need.allows(version):
                yield unmet
        for limit in sorted(constraints.limits, key=lambda limit: limit.spec):
            need = limit.cause.need if isinstance(limit.cause, Violation) else None
            if need and need.project == self._project and not need.allows(version):
                yield cast(Violation, limit.cause)
        excluded = (
            package for package in constraints.excluded if not self._catalog.screen(package)
        )
        for package in sorted(excluded, key=lambda package: package.filename):
            if (package.name, version_key(package.version).public) == (self._locked.name, version):
                yield constraints.excluded[package]
