"""The environment under test: finding it, activating it, and whether its builds are there."""

import importlib.util
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envforge.diagnose.verify.processes import run_program
from envforge.diagnose.verify.report import Outcome, failed, passed
from envforge.errors import InputError
from envforge.model.lock import LOCK_FILENAME, OWN_FOLDER, SCRIPTS_FOLDER
from envforge.model.package import normalize
from envforge.system.settings import Settings

_HOW_TO_NAME = "Give -p the folder of a conda environment or a venv, or give --python a program."


@dataclass(frozen=True)
class Environment:
    bin: Path
    python: Path | None

    @property
    def prefix(self) -> Path:
        return self.bin.parent

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()


def find_environment(settings: Settings, prefix: Path | None, python: str | None) -> Environment:
    """The one that was named, else the active one, else that of the likeliest Python."""
    if python:
        return _of_python(python)
    active = settings.variables.get("VIRTUAL_ENV") or settings.variables.get("CONDA_PREFIX")
    if named := prefix or active:
        return _of_prefix(_expand_user(named).absolute())
    if importlib.util.find_spec("torch"):
        return _of_python(sys.executable)
    return _of_python(shutil.which("python3") or sys.executable)


def _expand_user(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)


def _of_python(name: str) -> Environment:
    found = shutil.which(_expand_user(name) if os.sep in name else name)
    if not found:
        raise InputError(f"{name} is not a program that can be run.", _HOW_TO_NAME)
    python = Path(found).absolute()  # not resolved: a venv's Python is a link out of it
    return Environment(python.parent, python)


def _of_prefix(prefix: Path) -> Environment:
    if not prefix.is_dir():
        raise InputError(f"{prefix} is not a folder.", _HOW_TO_NAME)
    pythons = (prefix / "bin" / name for name in ("python", "python3"))
    # A dangling link counts, so that a venv whose base has gone fails and says so.
    environment = Environment(prefix / "bin", next(filter(os.path.lexists, pythons), None))
    if not (environment.is_conda or environment.bin.is_dir()):
        raise InputError(f"{prefix} is not an environment: it has no bin folder.", _HOW_TO_NAME)
    return environment


def activate(
    environment: Environment, inherited: Mapping[str, str], seconds: float
) -> tuple[Outcome, dict[str, str]]:
    """How activation went, and the variables to run the environment's programs with."""
    path = inherited.get("PATH", os.defpath)
    variables = {**inherited, "PATH": f"{environment.bin}{os.pathsep}{path}"}
    prefix = environment.prefix
    if not environment.is_conda:
        if (prefix / "pyvenv.cfg").exists():
            variables["VIRTUAL_ENV"] = str(prefix)
            variables.pop("PYTHONHOME", None)
        return passed(str(prefix)), variables
    if inherited.get("CONDA_PREFIX") == str(prefix) and str(environment.bin) in path.split(":"):
        # Activating again would undo whatever the job script has set since.
        return passed(f"{prefix}, already active"), dict(inherited)
    return _activate_conda(prefix, {**variables, "CONDA_PREFIX": str(prefix)}, seconds)


def _activate_conda(
    prefix: Path, variables: dict[str, str], seconds: float
) -> tuple[Outcome, dict[str, str]]:
    try:
        variables = {**variables, **_declared_variables(prefix)}
    except (OSError, ValueError, AttributeError) as error:
        return failed(f"the variables that {prefix} declares cannot be read: {error}"), variables
    scripts = sorted((prefix / "etc/conda/activate.d").glob("*.sh"))
    if not scripts:
        return passed(f"{prefix}, activated"), variables
    culprit = f"a script in {scripts[0].parent}"
    with tempfile.NamedTemporaryFile() as dump:
        lines = [f". {shlex.quote(str(script))}" for script in scripts]
        lines.append(f"command -p env -0 > {shlex.quote(dump.name)}")
        shell = shutil.which("bash") or "/bin/sh"
        ran = run_program(culprit, [shell, "-c", "\n".join(lines)], variables, seconds)
        entries = [entry.partition("=") for entry in os.fsdecode(dump.read()).split("\0") if entry]
    if not ran.passed:
        return ran, variables
    if not entries:
        return failed(f"{culprit} ends the shell that sources it"), variables
    return passed(f"{prefix}, activated"), {name: value for name, _, value in entries}


def _declared_variables(prefix: Path) -> dict[str, str]:
    """The variables that packages declare, then those of `conda env config vars`."""
    declared = {}
    for file in sorted((prefix / "etc/conda/env_vars.d").glob("*.json")):
        declared.update(json.loads(file.read_bytes()))
    if (state := prefix / "conda-meta/state").exists():
        declared.update(json.loads(state.read_bytes()).get("env_vars", {}))
    return {name: str(value) for name, value in declared.items() if value != "***unset***"}


def check_source_builds(prefix: Path) -> Outcome | None:
    """Probes find only what is installed, so a build that never ran would go unnoticed."""
    folder = prefix / OWN_FOLDER
    if not any((folder / SCRIPTS_FOLDER).glob("*.sh")):
        return None
    # Slow to import, and most environments have no builds.
    from envforge.lock.conda_lock import read_lock
    from envforge.matrix.installed import read_prefix

    try:
        builds = read_lock(folder / LOCK_FILENAME).source_builds
        present = {normalize(one.package.name) for one in read_prefix(prefix).installed}
    except InputError as error:
        return failed(error.message)
    if unbuilt := [one.name for one in builds if normalize(one.name) not in present]:
        command = shlex.join(["envforge", "build", str(folder), "-p", str(prefix)])
        return failed(f"not built yet: {', '.join(unbuilt)}\nRun {command}")
    return passed(f"installed: {', '.join(one.name for one in builds)}") if builds else None
