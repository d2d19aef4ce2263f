"""Running link scripts and uv, with the environment activated."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envforge.diagnose.verify.processes import last_lines, read_end, stop
from envforge.system.network import redact

# Activation scripts are written for bash, and some read variables that are not set.
_ACTIVATED = """
for envforge_hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    [ -f "$envforge_hook" ] && . "$envforge_hook" >/dev/null 2>&1
done
exec "${envforge_command[@]}"
"""
_FOREIGN_PYTHON = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Done:
    code: int
    tail: str  # the end of its output, indented, with no credentials


def run(command: Sequence[str | Path], variables: Mapping[str, str], folder: Path) -> Done:
    # A file, because a daemon that outlives the program would keep a pipe open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={name: value for name, value in variables.items() if name not in _FOREIGN_PYTHON},
            cwd=folder,
            start_new_session=True,
        )
        try:
            process.wait()
        except BaseException:
            stop(process)
            raise
        lines = last_lines(redact(read_end(output))).splitlines()
    return Done(process.returncode, "".join(f"\n    {line}" for line in lines))


def run_activated(
    prefix: Path, command: Sequence[str | Path], variables: Mapping[str, str]
) -> Done:
    path = f"{prefix / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}"
    script = f'envforge_command=("$@"); set --{_ACTIVATED}'
    return run(
        [bash(), "-c", script, "bash", *command],
        {**variables, "PATH": path, "CONDA_PREFIX": str(prefix), "PYTHONNOUSERSITE": "1"},
        prefix,
    )


def bash() -> str:
    return shutil.which("bash") or "/bin/bash"
