"""verify and build as Slurm jobs: the commands that run on the node, and what they report."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from envforge.diagnose.verify.environment import find_environment
from envforge.diagnose.verify.session import Options
from envforge.model.package import Package
from envforge.slurm.script import Job, safe_name

VERIFY_TIME = "15"
BUILD_TIME = "2:00:00"

# The very envforge that submits the job, whatever a module does to PATH. -P keeps the working
# folder from shadowing it.
_ENVFORGE = (sys.executable, "-P", "-m", "envforge")


def verify_command(options: Options, cpus: int | None, as_json: bool) -> list[str]:
    environment = find_environment(options.settings, options.prefix, options.python)
    by_python = environment.python and not options.prefix
    # srun drops what the modules set under SBATCH_EXPORT=NONE, and from Slurm 22.05 it does not
    # inherit the CPUs of a task.
    srun = ["srun", "--export=ALL", *([f"--cpus-per-task={cpus}"] if cpus else [])]
    arguments = [
        f"--python={environment.python}" if by_python else f"--prefix={environment.prefix}",
        f"--device={'cuda' if options.wants_gpu else 'cpu'}",
        f"--timeout={options.seconds:g}",
        f"--rank-timeout={options.rank_seconds:g}",
        *(["--json"] if as_json else []),
    ]
    return [*srun, *_ENVFORGE, "verify", *arguments]


def build_commands(sources: Sequence[Package], arguments: Sequence[str]) -> dict[str, list[str]]:
    """One for each source build, by the name of its job."""
    command = [*_ENVFORGE, "build", *arguments]
    return {
        f"build{number}-{safe_name(source.name)}": [*command, f"--only={source.name}"]
        for number, source in enumerate(sources, 1)
    }


def read_report(job: Job) -> str:
    try:
        list(job.folder.iterdir())  # makes NFS forget that the file was missing
        return job.report.read_text(errors="replace")
    except OSError:
        return ""


def find_document(report: str, key: str) -> dict[str, Any]:
    """The JSON that has `key`, from among what a site's prolog or a lost rank printed around it."""
    start = -1
    while (start := report.find("{\n", start + 1)) >= 0:
        with suppress(ValueError):
            document: dict[str, Any] = json.JSONDecoder().raw_decode(report, start)[0]
            if key in document:
                return document
    return {}
