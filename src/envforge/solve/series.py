"""Skipping long runs of unfit builds without downloading each one.

A build that lies between two unfit builds of its series is presumed unfit, and so is one older
than a build whose toolkit predates the GPU. That can only exclude, never pass, and a solve that
dead-ends drops the presumption.
"""

from collections.abc import Iterable
from typing import NamedTuple

from packaging.version import Version

from envforge.matrix.judge import Judge
from envforge.matrix.measurement import Measurement
from envforge.matrix.report import Evidence
from envforge.matrix.siblings import build_number, build_of
from envforge.matrix.verdict import predates
from envforge.model.package import Package, version_key
from envforge.model.profile import profile_of
from envforge.model.roles import Role
from envforge.model.toolkits import Toolkit


class _Place(NamedTuple):
    version: Version
    build_number: int


def _place(build: Package | Measurement) -> _Place:
    return _Place(version_key(build.version), build_number(build.filename))


def _series(package: Package) -> tuple[str, str, Toolkit | None]:
    # A wheel's dependencies are not in an index's listing, so only its name and version count.
    listed = package if package.manager == "conda" else _as_listed(package)
    return package.source, package.platform, profile_of(listed).toolkit


def _as_listed(wheel: Package) -> Package:
    return Package(manager="pip", name=wheel.name, version=wheel.version, url=wheel.url)


def _is_in_series(measured: Measurement, package: Package) -> bool:
    source, platform, toolkit = _series(package)
    if (measured.source, measured.platform) != (source, platform):
        return False
    if ("cpu" in build_of(measured.filename)) != ("cpu" in package.build):
        return False
    found = Toolkit.parse(measured.cuda) if measured.cuda else None
    if toolkit is None:
        return "+" not in measured.version
    return found == toolkit or (
        toolkit.minor is None and found is not None and found.major == toolkit.major
    )


def presumed_unfit(judge: Judge, package: Package) -> str | None:
    if profile_of(package).role is Role.OPTIONAL or judge.evidence(package, any_sibling=True)[0]:
        return None
    place = _place(package)
    known = [m for m in judge.matrix.builds(package.name) if _is_in_series(m, package)]
    below = max((m for m in known if _place(m) <= place), key=_place, default=None)
    above = min((m for m in known if _place(m) >= place), key=_place, default=None)

    def is_unfit(neighbour: Measurement) -> bool:
        return any(r.refused for r in judge.results(package, neighbour, Evidence.INFERRED))

    if not above or not is_unfit(above):
        return None
    if below and is_unfit(below):
        return f"it lies between {below.version} and {above.version}, which were measured unfit"
    toolkit = Toolkit.parse(above.cuda) if above.cuda else None
    if toolkit and any(predates(toolkit, gpu.capability) for gpu in judge.target.gpus):
        return f"it is no newer than {above.version}, whose CUDA {toolkit} predates the GPU"
    return None


def find_end_of_unfit_run(judge: Judge, unfit: Package, candidates: Iterable[Package]) -> None:
    """Measure older builds in growing steps, then by halves: about 2 log n downloads."""
    older = {
        _place(package): package
        for package in candidates
        if _series(package) == _series(unfit) and _place(package) < _place(unfit)
    }
    run = [older[place] for place in sorted(older, reverse=True)]

    def is_unfit(index: int) -> bool:
        package = run[index]
        if not (judge.screen(package) or presumed_unfit(judge, package)):
            judge.measurer.measure_missing([package])
        return bool(judge.screen(package) or presumed_unfit(judge, package))

    last_unfit, step = -1, 1
    while last_unfit < len(run) - 1 and is_unfit(probe := min(last_unfit + step, len(run) - 1)):
        last_unfit, step = probe, step * 4
    first_fit = min(last_unfit + step, len(run) - 1)
    while first_fit - last_unfit > 1:
        middle = (first_fit + last_unfit) // 2
        if is_unfit(middle):
            last_unfit = middle
        else:
            first_fit = middle
