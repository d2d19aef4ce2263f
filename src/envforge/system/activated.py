"""Running link scripts, uv and the builds that it starts, inside a conda prefix."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from envforge.system.process import Command, Finished, run_isolated

# Activation scripts are written for bash, and some read variables that are not set.
_ACTIVATED = """
envforge_command=("$@"); set --
for envforge_hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    [ -f "$envforge_hook" ] && . "$envforge_hook" >/dev/null 2>&1
done
exec "${envforge_command[@]}"
"""
_FOREIGN_PYTHON = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")


def run_activated(prefix: Path, command: Command, variables: Mapping[str, str]) -> Finished:
    path = f"{prefix / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}"
    own = {"PATH": path, "CONDA_PREFIX": str(prefix), "PYTHONNOUSERSITE": "1"}
    wrapped = [bash(), "-c", _ACTIVATED, "bash", *command]
    return run_isolated(wrapped, without_python(variables) | own, folder=prefix)


def without_python(variables: Mapping[str, str]) -> dict[str, str]:
    """Less those that would lead a Python to the packages of the user's shell."""
    return {name: value for name, value in variables.items() if name not in _FOREIGN_PYTHON}


def bash() -> str:
    return shutil.which("bash") or "/bin/bash"
