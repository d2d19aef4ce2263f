"""The flags of `--slurm`, shared by detect, build and verify."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from envforge.cli.options import TargetOption, TargetsFileOption
from envforge.errors import InputError


def _option(flag: str, text: str, metavar: str | None = None, **limits: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"Slurm: {text}", **limits)


@dataclass(frozen=True, kw_only=True)
class JobFlags:
    """Each field is named after its flag."""

    slurm: Annotated[bool, typer.Option("--slurm", help="Run as a Slurm job.")] = False
    dry_run: Annotated[bool, _option("--dry-run", "write the scripts, but submit none.")] = False
    account: Annotated[str | None, _option("--account", "the account to charge.", "NAME")] = None
    time: Annotated[
        str | None, _option("--time", "each job's limit, as minutes or H:MM:SS.", "TIME")
    ] = None
    mem: Annotated[str | None, _option("--mem", "memory on each node: 16G.", "SIZE")] = None
    module: Annotated[
        list[str] | None, _option("--module", "a module to load. Repeatable.", "NAME")
    ] = None
    sbatch: Annotated[
        list[str] | None,
        _option("--sbatch", "any other option: --sbatch=--qos=debug. Repeatable.", "OPTION"),
    ] = None
    job_dir: Annotated[
        Path | None,
        _option("--job-dir", "a shared folder for scripts and logs. Default: slurm-jobs/.", "DIR"),
    ] = None

    def __post_init__(self) -> None:
        if not self.slurm and (stray := self.given()):
            raise InputError(f"{stray[0]} has no meaning without --slurm.", "Add --slurm.")

    def given(self) -> list[str]:
        used = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return [f"--{name.replace('_', '-')}" for name in used]


@dataclass(frozen=True, kw_only=True)
class SurveyFlags(JobFlags):
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Save this cluster's GPU partitions as targets.")
    ] = False
    dry_run: Annotated[bool, _option("--dry-run", "save no target and submit no job.")] = False
    partition: Annotated[
        list[str] | None, _option("--partition", "only this partition. Repeatable.", "NAME")
    ] = None
    probe: Annotated[
        bool, _option("--probe", "run short jobs to learn the true GPU, driver and glibc.")
    ] = False
    wait: Annotated[
        int | None,
        _option(
            "--wait", "cancel probes still pending after this. Default: 600.", "SECONDS", min=1
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class WorkFlags(JobFlags):
    target: TargetOption = None
    targets_file: TargetsFileOption = None
    partition: Annotated[str | None, _option("--partition", "the partition.", "NAME")] = None
    gpus: Annotated[int | None, _option("--gpus", "GPUs on each node.", "N", min=0)] = None
    cpus: Annotated[int | None, _option("--cpus", "CPUs for each task.", "N", min=1)] = None


@dataclass(frozen=True, kw_only=True)
class VerifyFlags(WorkFlags):
    nodes: Annotated[int, _option("--nodes", "how many nodes.", "N", min=1)] = 1
    tasks_per_node: Annotated[
        int, _option("--tasks-per-node", "ranks on each node.", "N", min=1)
    ] = 1
