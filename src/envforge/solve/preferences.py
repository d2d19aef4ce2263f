"""Which of two working solutions is better, and where to look for a better one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from envforge.compat.imports import needs_of
from envforge.compat.violations import Severity, Violation
from envforge.model.framework import framework_of
from envforge.model.package import Package, requirement_name, version_key
from envforge.model.request import CondaRequirement
from envforge.model.roles import listed
from envforge.solve.building import optional_builds
from envforge.solve.catalog import Catalog
from envforge.solve.constraints import Constraints, Limit
from envforge.solve.pins import Spec, manager_of, wanted_specs
from envforge.solve.pip_feedback import older_pythons
from envforge.solve.problem import Solved
from envforge.solve.remedies import meeting_need


@dataclass(frozen=True)
class Preference:
    merit: Callable[[Catalog, Solved], Any]  # higher is better
    proposals: Callable[[Catalog, Solved], Iterator[Constraints]]  # where a search might do better


def starting_points(catalog: Catalog) -> list[Constraints]:
    """First with source builds only where no binary is on offer, then with all that can be."""
    problem = catalog.problem
    specs = [] if problem.building.forbidden else optional_builds(problem.request, problem.building)
    needed = [spec for spec in specs if not _has_binary(catalog, spec)]
    return [Constraints(built=built) for built in dict.fromkeys((tuple(needed), tuple(specs)))]


def _has_binary(catalog: Catalog, spec: Spec) -> bool:
    """Whether one is on offer that is not already known to be unfit."""
    problem, builds = catalog.problem, catalog.matching(spec)
    if isinstance(spec, CondaRequirement):
        builds = [build for build in builds if _has_its_framework(catalog, build)]
    elif problem.sources.uses_pyg_index and spec.name in listed().pyg_extensions:
        return True
    elif builds and any(other.name in listed().mpi for other in problem.request.conda):
        # A wheel that brings an MPI of its own cannot stand beside conda's.
        newest = max(builds, key=lambda wheel: version_key(wheel.version))
        if any(unmet.need.project in listed().mpi for unmet in needs_of(newest, None)):
            return False
    return not all(map(catalog.judge.screen, builds))


def _has_its_framework(catalog: Catalog, extension: Package) -> bool:
    specs = (text for text in extension.depends if framework_of(requirement_name(text)))
    return not any(all(map(catalog.judge.screen, catalog.channels.matching(s))) for s in specs)


def _one_build_fewer(catalog: Catalog, solved: Solved) -> Iterator[Constraints]:
    built = solved.constraints.built
    for spec in (spec for spec in built if _has_binary(catalog, spec)):
        yield Constraints(built=tuple(other for other in built if other != spec))


def _makeshifts(catalog: Catalog, solved: Solved) -> list[Package]:
    """The sdists, and the betas that were taken for want of a wheel of any final release."""

    def is_beta(wheel: Package) -> bool:
        if catalog.problem.request.prereleases or not version_key(wheel.version).is_prerelease:
            return False
        wheels = catalog.wheels(wheel.name, solved.base.python)
        return all(version_key(other.version).is_prerelease for other in wheels)

    pip = (package for package in solved.packages if package.manager == "pip" and package.sha256)
    return [package for package in pip if not package.is_wheel or is_beta(package)]


def _pythons_with_wheels(catalog: Catalog, solved: Solved) -> Iterator[Constraints]:
    makeshifts, takes_wheel = _makeshifts(catalog, solved), catalog.target.platform.takes_wheel
    older = older_pythons(catalog, solved.base.python) if makeshifts else []
    for package in makeshifts if older else ():
        wheels = catalog.wheels(package.name)
        finals = (w.version for w in wheels if not version_key(w.version).is_prerelease)
        wanted = max(finals, key=version_key, default=None) if package.is_wheel else package.version
        files = [wheel.filename for wheel in wheels if wheel.version == wanted]
        if python := next((p for p in older if any(takes_wheel(f, p) for f in files)), None):
            yield solved.constraints.limiting(Limit("conda", f"python <3.{python.minor + 1}", None))


def _soft_needs(solved: Solved) -> list[Violation]:
    return [warning for warning in solved.assessment.of_severity(Severity.WARNING) if warning.need]


def _newer_frameworks(catalog: Catalog, solved: Solved) -> Iterator[Constraints]:
    """conda may take another package's best build, and with it a Python that only an old torch has.

    No package that the spec names may move down for this.
    """
    problem = catalog.problem
    named = {(manager_of(spec), spec.name) for spec in wanted_specs(problem.request)}
    floors = [
        Limit(p.manager, f"{p.name}>={p.version.partition('+')[0]}", None)
        for p in solved.packages
        if (p.manager, p.name) in named and p.name != "python" and p.version
    ]
    for host in (host.package for host in solved.assessment.frameworks.values()):
        if host.manager != "conda" or any(kept.name == host.name for kept in problem.preferred):
            continue
        builds = catalog.allowed("conda", host.name)
        newer = (b for b in builds if version_key(b.version) > version_key(host.version))
        if any(not catalog.fault(build) and _suits_the_pins(catalog, build) for build in newer):
            raised = Limit("conda", f"{host.name}>{host.version}", None)
            yield Constraints(built=solved.constraints.built).limiting(raised, *floors)


def _suits_the_pins(catalog: Catalog, build: Package) -> bool:
    """This spares a solve in the usual case, where the spec's own pins hold the framework back."""
    request, matching = catalog.problem.request, catalog.channels.matching
    return not any(
        set(matching(spec.text)).isdisjoint(matching(text))
        for spec in (*request.conda, *request.conda_constraints)
        for text in build.depends
        if spec.version and requirement_name(text) == spec.name
    )


# Most important first: a solution never gives up an earlier one for a later one. Before them all
# comes "no violation", and after them the solvers' own wish for the newest of everything.
PREFERENCES = (
    # Binaries before source builds.
    Preference(lambda _, solved: -len(solved.builds), _one_build_fewer),
    # Wheels of final releases before sdists and betas, even on an older Python.
    Preference(lambda catalog, solved: -len(_makeshifts(catalog, solved)), _pythons_with_wheels),
    # Side features that work.
    Preference(
        lambda _, solved: -len(_soft_needs(solved)),
        lambda _, solved: (meeting_need(soft, solved.constraints) for soft in _soft_needs(solved)),
    ),
    # The newest framework.
    Preference(
        lambda _, s: [version_key(f.package.version) for f in s.assessment.frameworks.values()],
        _newer_frameworks,
    ),
)
