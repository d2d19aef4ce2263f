"""Slurm's own commands. No other module runs one."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envforge.errors import InputError, OutsideError
from envforge.system import process
from envforge.system.settings import Settings

TIMEOUT_SECONDS = 60.0

# A user's defaults that would hide a job from us, or change what sbatch does with it.
_MISLEADING = ("SQUEUE_", "SACCT_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR")
_FINDS_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
_UNREACHABLE = re.compile(
    r"Unable to contact|timed out|configuration source|slurm\.conf|Zero Bytes|[Mm]unge"
)


@dataclass(frozen=True)
class JobId:
    number: str
    cluster: str | None = None  # set where one sbatch serves several clusters

    def __str__(self) -> str:
        return self.number

    @property
    def cluster_flags(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []


@dataclass(frozen=True)
class Record:
    """A job as squeue or sacct shows it. It is blank for a job that both have forgotten."""

    state: str = ""
    nodes: str = ""
    reason: str = ""


def require(program: str) -> None:
    if not shutil.which(program):
        raise OutsideError(
            f"Slurm's {program} is not on PATH.",
            "Run this on the cluster's login node; some sites need `module load slurm` first.",
        )


def show_nodes(settings: Settings) -> str:
    done = _run(settings, "scontrol", "--oneliner", "show", "node")
    if done.code:
        raise _failure(done)
    return done.stdout


def submit(settings: Settings, script: Path, options: Sequence[str]) -> JobId:
    """`options` outrank both the script's #SBATCH lines and any SBATCH_ variables."""
    may_be_queued = "The job may be queued all the same: look with `squeue -u $USER`."
    done = _run(settings, "sbatch", "--parsable", *options, str(script), if_late=may_be_queued)
    if done.code and _UNREACHABLE.search(done.stderr):
        raise _failure(done, may_be_queued)
    if done.code:
        raise InputError(
            f"Slurm refused {script}: {_said(done)}.",
            "Check --partition, --account, --time, --gpus, --cpus and --mem against the site's "
            "limits; `sinfo -o '%P %l %G %c %m'` shows each partition's.",
        )
    # Sites wrap sbatch in scripts that print more, or drop --parsable.
    found = re.findall(r"^(?:Submitted batch job )?([0-9]+)(?:;(\S+))?$", done.stdout, re.M)
    if not found:
        raise OutsideError(f"sbatch gave no job id: {_said(done)}.", may_be_queued)
    return JobId(found[-1][0], found[-1][1] or None)


def query_queue(settings: Settings, jobs: Sequence[JobId]) -> dict[str, Record]:
    """By job number, those that the controller still knows: it forgets them after MinJobAge."""
    done = _run(
        settings,
        "squeue",
        *jobs[0].cluster_flags,
        "--noheader",
        "--all",
        "--states=all",
        f"--jobs={','.join(map(str, jobs))}",
        "--format=%i|%T|%N|%r",
    )
    if done.code and "Invalid job id" not in done.stderr:
        raise _failure(done)
    rows = (line.strip().split("|", 3) for line in done.stdout.splitlines())
    return {row[0]: Record(*row[1:]) for row in rows if len(row) == 4}


def query_accounting(settings: Settings, job: JobId) -> Record:
    """Blank where the site keeps no accounts, or they cannot be read."""
    flags = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,NodeList"]
    try:
        done = _run(settings, "sacct", *job.cluster_flags, *flags, f"--jobs={job}")
    except OutsideError:
        return Record()
    row = re.search(rf"^{job}\|([A-Z_]+)[^|]*\|(.*)", done.stdout, re.M)  # "CANCELLED by 1000"
    return Record(row[1], row[2].replace("None assigned", "")) if row else Record()


def cancel(settings: Settings, job: JobId) -> None:
    done = _run(settings, "scancel", *job.cluster_flags, str(job))
    if done.code:
        raise _failure(done)


def _run(settings: Settings, *command: str, if_late: str = "Try again later.") -> process.Finished:
    require(command[0])
    done = process.run(command, _variables(settings.variables), seconds=TIMEOUT_SECONDS)
    if done.timed_out:
        raise OutsideError(f"{command[0]} did not answer in {TIMEOUT_SECONDS:g} s.", if_late)
    return done


def _variables(inherited: Mapping[str, str]) -> dict[str, str]:
    # Submitted from inside a job, the new job's srun would inherit the old one's size and binding.
    dropped = (*_MISLEADING, "SLURM_") if "SLURM_JOB_ID" in inherited else _MISLEADING
    return {
        name: value
        for name, value in inherited.items()
        if name.startswith(_FINDS_CLUSTER) or not name.startswith(dropped)
    }


def _failure(done: process.Finished, *hints: str) -> OutsideError:
    return OutsideError(
        f"{done.program} failed: {_said(done)}.",
        "`scontrol ping` shows whether Slurm's controller is up.",
        *hints,
    )


def _said(done: process.Finished) -> str:
    text = re.sub(rf"(?m)^{done.program}: (error: )?", "", done.stderr.strip() or done.stdout)
    return "; ".join(filter(None, text.splitlines())).rstrip(".") or "no message"
