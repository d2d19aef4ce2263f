"""`build --slurm`. Imported only when it runs."""

from collections.abc import Sequence
from pathlib import Path

from envforge.build.run import select_builds
from envforge.build.sources import fetch_source
from envforge.cli import console
from envforge.cli.slurm_jobs import exit_for_failure, job_folder, modules, run_jobs, work_resources
from envforge.cli.slurm_options import WorkFlags
from envforge.errors import InputError, OutsideError
from envforge.lock.conda_lock import read_lock
from envforge.model.package import Package
from envforge.slurm import tasks
from envforge.slurm.outcome import Outcome, State
from envforge.system.settings import Settings


def build_in_jobs(
    settings: Settings,
    lock_path: Path,
    prefix: Path,
    only: Sequence[str],
    offline: bool,
    fetched: Path | None,
    flags: WorkFlags,
    as_json: bool,
) -> None:
    lock = read_lock(lock_path)
    sources = select_builds(lock, only)
    if not sources:
        _print_builds([], f"{lock_path} has nothing to build from source.\n", as_json)
        return
    partition = lock.target.partition if lock.target else None
    resources = work_resources(flags, tasks.BUILD_TIME, 0, partition)
    if not flags.dry_run:
        _prepare_builds(settings, sources, prefix, offline, fetched)
    arguments = [
        str(lock_path.absolute()),
        f"--prefix={prefix.absolute()}",
        *(["--offline"] if offline else []),
        *([f"--from={fetched.absolute()}"] if fetched else []),
        *(["--json"] if as_json else []),
    ]
    names = [source.name for source in sources]
    jobs = tasks.build_jobs(names, arguments, resources, job_folder(flags, "build"), modules(flags))
    outcomes = run_jobs(settings, jobs, flags, as_json)
    if any(outcome.state is not State.COMPLETED for outcome in outcomes):
        exit_for_failure(outcomes, as_json)
    _print_builds(outcomes, "".join(map(tasks.read_report, jobs)), as_json)


def _prepare_builds(
    settings: Settings,
    sources: Sequence[Package],
    prefix: Path,
    offline: bool,
    fetched: Path | None,
) -> None:
    """What is better found out, or done, before the wait in the queue."""
    if not (prefix / "bin" / "python").is_file():
        raise InputError(
            f"{prefix} is not an environment: it has no bin/python.",
            "Create it with `envforge install --no-build`.",
        )
    for source in sources:  # compute nodes often have no network
        try:
            fetch_source(settings, source, fetched, offline=offline)
        except OutsideError as error:
            console.warn(f"{error.message} Its job fails unless it finds a source or cached wheel.")


def _print_builds(outcomes: Sequence[Outcome], text: str, as_json: bool) -> None:
    if not as_json:
        print(text, end="")
        return
    documents = (tasks.find_document(tasks.read_report(one.job), "builds") for one in outcomes)
    builds = [build for document in documents for build in document.get("builds", [])]
    console.print_json({"ok": True, "builds": builds, "jobs": [one.to_json() for one in outcomes]})
