"""`detect --slurm`. Imported only when it runs."""

from collections.abc import Sequence
from pathlib import Path

import typer

from envforge.cli import console
from envforge.cli.slurm_jobs import job_resources, job_template, leaving_jobs_on_interrupt
from envforge.cli.slurm_options import SurveyFlags
from envforge.errors import InputError, OutsideError
from envforge.hardware.targets_file import DEFAULT_PATH
from envforge.report import cluster
from envforge.slurm import probe
from envforge.slurm.batch import Batch
from envforge.slurm.pools import Kind
from envforge.slurm.script import write_scripts
from envforge.slurm.survey import plan_entries, read_cluster, save_entries
from envforge.system.settings import Settings

DEFAULT_WAIT_SECONDS = 600

_SURVEY_FLAGS = ("--slurm", "--dry-run", "--partition")


def detect_cluster(flags: SurveyFlags, path: Path | None, as_json: bool) -> None:
    settings, path = Settings.load(), path or DEFAULT_PATH
    if not flags.probe and (stray := [f for f in flags.given() if f not in _SURVEY_FLAGS]):
        raise InputError(f"{stray[0]} is for the jobs of --probe.", "Add --probe, or drop it.")
    kinds, without_gpus = read_cluster(settings, flags.partition or ())
    entries = plan_entries(kinds, {}, path)  # a faulty file should cost no job
    findings = _probe(settings, kinds, flags) if flags.probe and kinds else probe.Findings()
    if findings.machines:
        entries = plan_entries(kinds, findings.machines, path)

    warnings = [*findings.failures, *(entry.warning for entry in entries if entry.warning)]
    for warning in warnings:
        console.warn(warning)
    if not flags.dry_run:
        save_entries(entries, path)
    notes = cluster.notes_on(entries, findings, without_gpus, path, flags.dry_run)
    if as_json:
        jobs = [outcome.to_json() for outcome in findings.outcomes]
        console.print_json({**cluster.as_json(entries, notes), "warnings": warnings, "jobs": jobs})
    else:
        print(cluster.as_text(entries, notes))
    if findings.failures and not findings.machines:
        error = OutsideError("No probe succeeded; the warnings say why.")
        console.print_error(error, as_json=False)  # the JSON is printed already
        raise typer.Exit(error.exit_code)


def _probe(settings: Settings, kinds: Sequence[Kind], flags: SurveyFlags) -> probe.Findings:
    resources = job_resources(flags, probe.DEFAULT_TIME)
    jobs = probe.plan_probes(kinds, job_template(flags, "probe", resources))
    write_scripts(jobs.values())
    if flags.dry_run:
        for job in jobs.values():
            console.progress(f"Wrote {job.script}")
        return probe.Findings()
    batch = Batch(settings, console.progress, shows_logs=False)
    with leaving_jobs_on_interrupt(batch):
        return probe.run_probes(jobs, batch, flags.wait or DEFAULT_WAIT_SECONDS)
