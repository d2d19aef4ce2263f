"""When pip dead-ends on what conda chose: what conda should choose instead."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from envforge.engines.failures import MissingProject, Unsolvable
from envforge.model.package import Package, normalize, requirement_name, version_key
from envforge.model.release import Release
from envforge.model.request import Request
from envforge.model.target import Target
from envforge.solve.branch import Branch
from envforge.solve.conda_side import CondaSide
from envforge.solve.pip_side import Base, PipSide

_OLDEST_PYTHON = Release(3, 7)


@dataclass(frozen=True)
class Wish:
    """A requirement from pip's side that conda's package does not meet."""

    asker: str
    requirement: Requirement
    package: Package

    @property
    def conda_spec(self) -> str:
        clauses = (
            f"{clause.operator[:2]}{clause.version.partition('+')[0]}"
            for clause in sorted(self.requirement.specifier, key=str)
        )
        return f"{self.package.name} {','.join(clauses)}"


def active_requirements(lines: Sequence[str], python: str, target: Target) -> list[Requirement]:
    """Those that apply on the target, extras aside."""
    environment = {**target.platform.marker_environment(python), "extra": ""}
    active = []
    for line in lines:
        try:
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate(environment):
                active.append(requirement)
        except (InvalidRequirement, UndefinedEnvironmentName):
            continue
    return active


class Feedback:
    def __init__(self, conda: CondaSide, pip: PipSide, request: Request, target: Target) -> None:
        self._conda = conda
        self._pip = pip
        self._request = request
        self._target = target
        self.wishes: list[Wish] = []

    def after_dead_end(self, dead_end: Unsolvable, base: Base, branch: Branch) -> Iterator[Branch]:
        if isinstance(dead_end, MissingProject):
            return
        if wishes := self._wishes(dead_end, base, branch):
            self.wishes += wishes
            yield branch.adding(conda_limits={wish.conda_spec for wish in wishes})
        # The branch that moved Python goes on to the older ones itself.
        has_moved = any(re.fullmatch(r"python [\d.]+\*", limit) for limit in branch.conda_limits)
        for python in () if has_moved else self._older_pythons(base.python):
            try:
                self._pip.solve(Base(f"{python}.99", {}), branch)
            except Unsolvable:
                continue
            yield _with_python(branch, python)

    def to_python_with_wheels(
        self, packages: Sequence[Package], base: Base, branch: Branch
    ) -> Branch | None:
        """On a new Python, an old pin is compiled from source, or a beta has the only wheel."""
        makeshift = [
            p for p in packages if p.sha256 and (not p.is_wheel or self._is_beta(p, base.python))
        ]
        older = self._older_pythons(base.python) if makeshift else []
        for package in makeshift if older else ():
            wheels = self._pip.wheels(package.name)
            finals = (w.version for w in wheels if not version_key(w.version).is_prerelease)
            newest = max(finals, key=version_key, default=None)
            wanted = newest if package.is_wheel else package.version
            for python in older:
                takes = self._target.platform.takes_wheel
                if any(w.version == wanted and takes(w.filename, python) for w in wheels):
                    return branch.adding(conda_limits={f"python <3.{python.minor + 1}"})
        return None

    def _is_beta(self, package: Package, python: str) -> bool:
        """A prerelease that was taken for want of a wheel of any final release."""
        if self._request.prereleases or not version_key(package.version).is_prerelease:
            return False
        wheels = self._pip.wheels(package.name, python)
        return all(version_key(wheel.version).is_prerelease for wheel in wheels)

    def _older_pythons(self, current: str) -> list[Release]:
        series = (version_key(build.version) for build in self._conda.allowed_builds("python"))
        offered = {Release(version.major, version.minor) for version in series}
        return sorted(p for p in offered if _OLDEST_PYTHON <= p < Release.parse(current))[::-1]

    def _wishes(self, dead_end: Unsolvable, base: Base, branch: Branch) -> list[Wish]:
        """Let uv choose more and more of conda's projects freely, until it finds a way."""
        everything = frozenset(base.provided)
        blamed = everything & dead_end.names
        for freed in dict.fromkeys((blamed - {"torch"}, everything - {"torch"}, everything)):
            if not freed:
                continue
            kept = {name: found for name, found in base.provided.items() if name not in freed}
            limits = {limit for name in freed & blamed for limit in self._on_offer(name, base)}
            for attempt in dict.fromkeys((branch.adding(pip_limits=limits), branch)):
                try:
                    answer = self._pip.solve_unjudged(replace(base, provided=kept), attempt)
                except Unsolvable:
                    continue
                return list(self._unmet(answer.packages, base, branch))
        return []

    def _on_offer(self, name: str, base: Base) -> Iterator[str]:
        """Keeps uv within the versions that conda could supply."""
        found = base.provided[name]
        builds = self._conda.allowed_builds(found.package.name)
        if builds and version_key(found.package.version) == version_key(found.version):
            versions = [version_key(build.version) for build in builds]
            yield f"{name}>={min(versions).public},<={max(versions).public}"

    def _unmet(self, packages: Sequence[Package], base: Base, branch: Branch) -> Iterator[Wish]:
        own = (*self._request.pip, *self._request.pip_constraints)
        askers = {"the spec": [*(spec.text for spec in own), *branch.pip_limits, *branch.pip]}
        chosen = {package.name: package for package in packages}
        for package in packages:
            if package.name not in base.provided:
                askers[f"{package.name} {package.version}"] = list(package.depends)
        wished = False
        for asker, lines in askers.items():
            names = ((normalize(requirement_name(line)), line) for line in lines)
            relevant = [line for name, line in names if name in base.provided and name in chosen]
            for requirement in active_requirements(relevant, base.python, self._target):
                found = base.provided[normalize(requirement.name)]
                if not requirement.specifier.contains(found.version, prereleases=True):
                    wished = True
                    yield Wish(asker, requirement, found.package)
        # The requirement was an extra's or a source release's: take uv's choice as the bound.
        for name in sorted(chosen.keys() & base.provided.keys()) if not wished else ():
            found, version = base.provided[name], version_key(chosen[name].version)
            if version < version_key(found.version):
                yield Wish("a pip package", Requirement(f"{name}<={version.public}"), found.package)


def _with_python(branch: Branch, python: Release) -> Branch:
    return branch.adding(conda_limits={f"python {python}.*"})
