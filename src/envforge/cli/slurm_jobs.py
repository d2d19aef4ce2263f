"""What the commands that submit jobs share. Imported only when one of them runs."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer

from envforge.cli import console
from envforge.cli.slurm_options import JobFlags, WorkFlags
from envforge.errors import EnvforgeError, InputError, OutsideError
from envforge.hardware.description import Description
from envforge.hardware.targets_file import DEFAULT_PATH, read_targets
from envforge.slurm import client
from envforge.slurm.batch import Batch, dependency_options
from envforge.slurm.outcome import Outcome, State
from envforge.slurm.script import Job, Resources, new_folder, write_scripts
from envforge.system.settings import Settings

INTERRUPTED = 130


def job_resources(flags: JobFlags, default_time: str) -> Resources:
    return Resources(
        account=flags.account,
        time=default_time if flags.time is None else flags.time,
        mem=flags.mem,
        extra=tuple(flags.sbatch or ()),
    )


def job_folder(flags: JobFlags, purpose: str) -> Path:
    if not flags.dry_run:
        client.require("sbatch")
    return new_folder(flags.job_dir, purpose)


def modules(flags: JobFlags) -> tuple[str, ...]:
    return tuple(flags.module or ())


@contextmanager
def leaving_jobs_on_interrupt(batch: Batch) -> Iterator[None]:
    """A job may have waited for hours, so Ctrl-C stops only the following."""
    try:
        yield
    except KeyboardInterrupt:
        console.progress("Interrupted. Jobs that were submitted go on.")
        for hint in batch.how_to_go_on() or ["`squeue -u $USER` lists them."]:
            console.progress(f"  -> {hint}")
        raise typer.Exit(INTERRUPTED) from None


def work_resources(flags: WorkFlags, time: str, gpus: int, partition: str | None) -> Resources:
    saved = Description(partition=partition)
    if flags.target is not None:
        path = flags.targets_file or DEFAULT_PATH
        saved = read_targets(path, only=flags.target)[flags.target]
        if not (saved.partition or flags.partition):
            raise InputError(
                f"Target {flags.target} has no partition.",
                f"Add one to its entry in {path}, or give --partition.",
            )
    count = gpus if flags.gpus is None else flags.gpus
    return replace(
        job_resources(flags, time),
        partition=flags.partition or saved.partition,
        cpus_per_task=flags.cpus,
        gres=f"{saved.gres or 'gpu'}:{count}" if count else None,
        constraint=saved.constraint,
    )


def run_jobs(
    settings: Settings, jobs: Sequence[Job], flags: JobFlags, as_json: bool
) -> list[Outcome]:
    write_scripts(jobs)
    if flags.dry_run:
        _show_scripts(jobs, as_json)
        raise typer.Exit
    batch = Batch(settings, console.progress, in_order=True)
    with leaving_jobs_on_interrupt(batch):
        try:
            for job in jobs:
                batch.submit(job)
        except EnvforgeError as error:
            left = batch.how_to_go_on()
            hints = ["The jobs before it were submitted, and go on.", *left] if left else []
            raise type(error)(error.message, *error.hints, *hints) from error
        return batch.follow()


def _show_scripts(jobs: Sequence[Job], as_json: bool) -> None:
    if as_json:
        console.print_json({"ok": True, "scripts": [str(job.script) for job in jobs], "jobs": []})
    else:
        print("\n".join(str(job.script) for job in jobs))
    console.progress("Nothing was submitted. To submit by hand:")
    after: list[str] = []
    for job in jobs:
        command = " ".join([*after, shlex.quote(str(job.script))])
        is_last = job is jobs[-1]
        console.progress(
            f"  sbatch {command}" if is_last else f"  id=$(sbatch --parsable {command})"
        )
        after = dependency_options("${id%;*}")


def exit_for_failure(outcomes: Sequence[Outcome], as_json: bool) -> NoReturn:
    first, *later = [one for one in outcomes if one.state is not State.COMPLETED] or outcomes
    is_bad_input = first.state is State.FAILED and first.exit_status == InputError.exit_code
    message = first.summary + " It left no report." * (first.state is State.COMPLETED)
    error = (InputError if is_bad_input else OutsideError)(
        " ".join([message, *(one.summary for one in later)]), *first.hints
    )
    console.print_error(error, as_json=False)
    if as_json:
        jobs = [outcome.to_json() for outcome in outcomes]
        console.print_json(
            {"ok": False, "error": error.message, "hints": error.hints, "jobs": jobs}
        )
    raise typer.Exit(error.exit_code)
