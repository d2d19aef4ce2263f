"""`detect --slurm`. Imported only when it runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import typer

from envforge.cli import console
from envforge.cli.machine_output import machine_document
from envforge.cli.slurm_jobs import job_folder, job_resources, leaving_jobs_on_interrupt, modules
from envforge.cli.slurm_options import SurveyFlags
from envforge.errors import InputError, OutsideError
from envforge.hardware.machine import Device, Machine, Problem
from envforge.hardware.targets_file import DEFAULT_PATH
from envforge.slurm import probe
from envforge.slurm.batch import Batch
from envforge.slurm.pools import Kind
from envforge.slurm.script import write_scripts
from envforge.slurm.survey import Action, Entry, plan_entries, read_cluster, save_entries
from envforge.system.settings import Settings

DEFAULT_WAIT_SECONDS = 600

_SURVEY_FLAGS = ("--slurm", "--dry-run", "--partition")
_NO_GPUS = Problem(
    "Slurm lists no GPU among its nodes' GRES.",
    "If there are some, run `srun -p PARTITION nvidia-smi | envforge detect --from - --save NAME`.",
)

_T = TypeVar("_T")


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
    cluster = _as_machine(entries, _notes(entries, findings, without_gpus, path, flags.dry_run))
    if as_json:
        console.print_json(
            {
                **machine_document(cluster),
                "targets": [_entry_document(entry) for entry in entries],
                "warnings": warnings,
                "jobs": [outcome.to_json() for outcome in findings.outcomes],
            }
        )
    else:
        _print(entries, cluster)
    if findings.failures and not findings.machines:
        console.print_error(
            OutsideError("No probe succeeded; the warnings say why."), as_json=False
        )
        raise typer.Exit(OutsideError.exit_code)


def _probe(settings: Settings, kinds: Sequence[Kind], flags: SurveyFlags) -> probe.Findings:
    resources = job_resources(flags, probe.DEFAULT_TIME)
    jobs = probe.plan_probes(kinds, resources, job_folder(flags, "probe"), modules(flags))
    write_scripts(jobs.values())
    if flags.dry_run:
        for job in jobs.values():
            console.progress(f"Wrote {job.script}")
        return probe.Findings()
    batch = Batch(settings, console.progress, shows_logs=False)
    with leaving_jobs_on_interrupt(batch):
        return probe.run_probes(jobs, batch, flags.wait or DEFAULT_WAIT_SECONDS)


def _notes(
    entries: Sequence[Entry],
    findings: probe.Findings,
    without_gpus: list[str],
    path: Path,
    is_dry_run: bool,
) -> list[str]:
    usable = [entry for entry in entries if entry.action is not Action.LEFT_OUT]
    notes = []
    if without_gpus:
        notes.append(f"Partitions without a GPU: {', '.join(without_gpus)}.")
    if any(not (entry.description.driver or entry.description.cuda) for entry in usable):
        notes.append("Where the driver is unknown, resolve assumes an old one; --probe finds it.")
    if any(len(kind.nodes) > 1 for kind in findings.machines):
        notes.append("Each probe saw one node; those that Slurm describes alike may still differ.")
    if is_dry_run:
        notes.append(f"This was a dry run: {path} is unchanged.")
    elif usable:
        notes.append(f"The targets are in {path}; use --target NAME or --all-targets.")
    return notes


def _as_machine(entries: Sequence[Entry], notes: list[str]) -> Machine:
    """Each GPU once, and of the rest what all targets share."""
    partitions: dict[Device, dict[str, None]] = {}
    for device in (device for entry in entries for device in entry.devices):
        names = partitions.setdefault(replace(device, partitions=()), {})
        names.update(dict.fromkeys(device.partitions))
    described = [entry.description for entry in entries]
    return Machine(
        devices=tuple(replace(one, partitions=tuple(names)) for one, names in partitions.items()),
        driver=_shared({one.driver for one in described}),
        cuda=_shared({one.cuda for one in described}),
        glibc=_shared({one.glibc for one in described}),
        platform=_shared({one.platform for one in described}),
        problem=None if entries else _NO_GPUS,
        notes=tuple(notes),
    )


def _shared(values: set[_T]) -> _T | None:
    return values.pop() if len(values) == 1 else None


def _entry_document(entry: Entry) -> dict[str, object]:
    one = entry.description
    keys = ("partition", "gres", "constraint", "driver", "cuda", "glibc", "platform")
    return {
        "name": entry.name,
        "action": entry.action.value,
        "gpus": [{"name": gpu.name, "arch": gpu.capability.arch} for gpu in one.gpus],
        **{key: str(value) if (value := getattr(one, key)) else None for key in keys},
    }


def _print(entries: Sequence[Entry], cluster: Machine) -> None:
    if problem := cluster.problem:
        print(problem.cause, problem.fix)
    else:
        rows = [("target", "partition", "gpus", "driver", "glibc", ""), *map(_row, entries)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    for note in cluster.notes:
        print(note)


def _row(entry: Entry) -> tuple[str, ...]:
    one = entry.description
    gpus = [str(gpu) for gpu in one.gpus]
    if entry.action is Action.LEFT_OUT:
        gpus += [f"{device.name} (unknown)" for device in entry.devices if not device.gpu]
    driver = one.driver or (f"CUDA {one.cuda}" if one.cuda else "unknown")
    glibc = str(one.glibc or "unknown")
    return entry.name, one.partition or "", ", ".join(gpus), driver, glibc, entry.action.value
