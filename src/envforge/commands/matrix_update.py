"""Measuring the builds that the matrix lacks. Each is cached at once, so a stopped run resumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from envforge.matrix.measurer import Measurer
from envforge.matrix.store import Matrix
from envforge.model.package import Package
from envforge.model.roles import conda_name, package_facts, project_name
from envforge.system.progress import Progress
from envforge.system.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Update:
    listed: int
    missing: list[Package]
    measured: int
    failures: dict[str, str]  # by file name
    downloaded_bytes: int


def with_aliases(names: Sequence[str]) -> list[str]:
    """Each name as both ecosystems spell it, and the package that holds its kernels."""
    holders = package_facts().kernels_in
    spelled = [s for n in names for s in (n, project_name(n), conda_name(project_name(n)))]
    return list(dict.fromkeys([*spelled, *(holders[name] for name in spelled if name in holders)]))


def update_matrix(
    builds: Sequence[Package],
    settings: Settings,
    *,
    offline: bool,
    dry_run: bool,
    progress: Progress,
) -> Update:
    matrix, numbers = Matrix(settings), count(1)
    builds = list(dict.fromkeys(builds))
    missing = [build for build in builds if not matrix.find(build)]
    size = sum(build.size or 0 for build in missing)
    progress(
        f"{len(builds)} builds are listed and {len(builds) - len(missing)} are known: "
        f"{len(missing)} to measure"
        + (f", from files of {size / 1e9:.1f} GB that are read in part." if size > 1e8 else ".")
    )
    measurer = Measurer(
        matrix,
        offline=offline,
        outage_is_fatal=False,
        progress=lambda message: progress(f"[{next(numbers)}/{len(missing)}] {message}"),
    )
    todo = [] if dry_run else missing
    measurer.measure_all(todo)
    failures = {b.filename: why.detail for b in todo if (why := measurer.failure(b))}
    return Update(
        listed=len(builds),
        missing=missing,
        measured=sum(not measurer.failure(build) for build in todo),
        failures=failures,
        downloaded_bytes=measurer.downloaded_bytes,
    )
