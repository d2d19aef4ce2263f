"""From a lock's listings to the environments to judge, each with its builds found."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from envforge.commands.check.builds import Builds, Gap, MatrixBuild, is_gpu_name
from envforge.commands.check.conda_pins import CondaPins
from envforge.commands.check.lookups import WORKERS, Lookups
from envforge.commands.check.pip_pins import PipPins
from envforge.lock.listing import Listing
from envforge.matrix.verdict import Verdict
from envforge.model.package import Package
from envforge.model.roles import Role, project_name, role_of
from envforge.model.target import Target


@dataclass
class Environment:
    label: str  # empty where the lock holds just this one
    listing: Listing
    builds: Builds
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def missing_files(self) -> list[Gap]:
        return [gap for gap in self.builds.gaps if gap.verdict is Verdict.FAILS]


def find_environments(
    listings: Sequence[Listing], lookups: Lookups, target: Target
) -> list[Environment]:
    """Of the Pythons that get the same versions, the one with the most wheels stands for all."""
    pins = [pin for pin in listings[0].pins if pin.manager == "conda"]
    conda = CondaPins(lookups, target.platform, pins)
    from_conda = conda.builds()
    pip = PipPins(lookups, target, is_python_open=len(listings) > 1)
    alike = defaultdict(list)
    for listing in listings:
        alike[listing.environment, tuple(pin.text for pin in listing.pins)].append(listing)

    environments = []
    for group in alike.values():
        listing, from_pip = _best_python(group, pip)
        builds = Builds(list(listing.packages)) + from_conda + from_pip
        if builds.specimens or not listing.is_closed:
            builds.gaps += _unlisted_needs(builds, pip)
        label = f"environment {listing.environment}" if listing.environment else ""
        if from_pip.packages or from_pip.gaps:
            label = f"Python {listing.python}" if len(listings) > 1 else label
        notes, warnings = list(listing.notes), [*listing.warnings, *conda.warnings]
        warnings += [
            f"{wheel} is judged by another Python's wheel; one for {listing.python} may not exist."
            for wheel in sorted(from_pip.stand_ins, key=str)
        ]
        if label and len(group) > 1:
            notes.append(
                f"The wheels for Python {listing.python} stand for the other Pythons that get "
                "the same versions; choose one with --python."
            )
        environments.append(Environment(label, listing, builds, notes, warnings))
    return _installable(environments)


def _best_python(group: Sequence[Listing], pip: PipPins) -> tuple[Listing, Builds]:
    while True:
        best: tuple[tuple[int, int], Listing, Builds] | None = None
        for listing in group:
            builds = pip.builds((p for p in listing.pins if p.manager == "pip"), listing.python)
            shortfall = (len(builds.gaps), builds.second_choices)
            if best is None or shortfall < best[0]:
                best = (shortfall, listing, builds)
            if shortfall == (0, 0):
                break
        assert best is not None
        _, listing, builds = best
        if not builds.wanted:
            return listing, builds
        pip.look_up(builds.wanted)


def _installable(environments: list[Environment]) -> list[Environment]:
    """`>=3.9` also allows Pythons that have no wheels yet, which is no fault of the lock."""
    whole = [e for e in environments if e.listing.environment or not e.missing_files]
    for environment in environments if whole else ():
        if not any(environment is kept for kept in whole):
            names = ", ".join(gap.package.name for gap in environment.missing_files)
            whole[0].notes.append(f"{environment.label} is not checked: it has no file of {names}.")
    return whole or environments


def _unlisted_needs(builds: Builds, pip: PipPins) -> Iterator[Gap]:
    """A GPU package that comes in as a dependency is as unpinned as can be."""
    present = {project_name(p.name) for p in builds.packages} | builds.unpinned
    packages = [*builds.packages, *builds.specimens]
    if "torch" not in present:
        for package in packages:
            if isinstance(package, MatrixBuild) and package.name.startswith("torch"):
                yield _unlisted("torch", package)
                return
        wheels = [p for p in packages if p.is_wheel and not isinstance(p, MatrixBuild)]
        with ThreadPoolExecutor(WORKERS) as pool:
            packages = [*packages, *filter(None, pool.map(pip.requirements, wheels))]
    for package in packages:
        for name in sorted(package.dependency_names):
            is_key = is_gpu_name(name) and role_of(name) not in (
                Role.OPTIONAL,
                Role.TOOLKIT_LIBRARY,
            )
            # A pip torch pins its own CUDA libraries, and is built to go with them.
            is_pinned_by_torch = package.is_wheel and role_of(package.name) is Role.FRAMEWORK
            if is_key and not is_pinned_by_torch and project_name(name) not in present:
                present.add(project_name(name))
                yield _unlisted(name, package)


def _unlisted(name: str, asker: Package) -> Gap:
    package = Package(manager=asker.manager, name=name, version="")
    return Gap(package, f"{asker.name} needs it, and the file does not pin it")
