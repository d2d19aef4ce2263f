"""Running other programs.

    run(command, variables)            a program that answers on stdout and stderr: git, uv, sinfo
    run_isolated(command, variables)   one that may crash, hang or leave children behind
    run_activated(prefix, ...)         the same, inside a conda prefix: link scripts and builds
    start(command, variables)          one that the caller talks to, and ends with `stop`

`variables` is the whole environment, usually `settings.child_environment()`. No program reads our
stdin. One that cannot be started raises OSError; any other end is told by `Finished`.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO

from envforge.system.credentials import redact

__all__ = ["PIPE", "STDOUT"]

Command = Sequence[str | Path]
Child = subprocess.Popen[bytes]

_KEPT_OUTPUT_BYTES = 8 << 20
_LOG_LINES = 30
_LINE_LENGTH = 400
_REAP_SECONDS = 5  # a process stuck inside the GPU driver cannot be killed
# Activation scripts are written for bash, and some read variables that are not set.
_ACTIVATED = """
envforge_command=("$@"); set --
for envforge_hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    [ -f "$envforge_hook" ] && . "$envforge_hook" >/dev/null 2>&1
done
exec "${envforge_command[@]}"
"""
_FOREIGN_PYTHON = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Finished:
    program: str
    code: int  # negative for a signal, so never 0 if it `timed_out`
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False

    @property
    def tail(self) -> str:
        """The end of `stdout`, indented and without credentials, to follow a colon."""
        return "".join(f"\n    {line}" for line in last_lines(redact(self.stdout)).splitlines())


def run(
    command: Command,
    variables: Mapping[str, str],
    *,
    folder: Path | None = None,
    seconds: float | None = None,
    stderr: int = PIPE,
) -> Finished:
    """Run on our terminal, where ssh may ask for a passphrase. `stderr=STDOUT` joins streams."""
    try:
        done = subprocess.run(
            command,
            env=variables,
            cwd=folder,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=stderr,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Finished(str(command[0]), -signal.SIGKILL, timed_out=True)
    return Finished(str(command[0]), done.returncode, done.stdout, done.stderr or "")


def run_isolated(
    command: Command,
    variables: Mapping[str, str],
    *,
    folder: Path | None = None,
    seconds: float | None = None,
) -> Finished:
    """`stdout` is the end of both streams. With `seconds`, none of its children outlives it."""
    # A file, because a daemon that outlives the program would keep a pipe open.
    with tempfile.TemporaryFile() as output:
        child = start(command, variables, folder=folder, stdout=output, stderr=output)
        try:
            ended = wait(child, seconds)
        finally:
            if seconds or child.returncode is None:
                stop(child)
        code = child.returncode if ended else -signal.SIGKILL
        return Finished(str(command[0]), code, read_end(output), timed_out=not ended)


def run_activated(prefix: Path, command: Command, variables: Mapping[str, str]) -> Finished:
    path = f"{prefix / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}"
    own = {"PATH": path, "CONDA_PREFIX": str(prefix), "PYTHONNOUSERSITE": "1"}
    wrapped = [bash(), "-c", _ACTIVATED, "bash", *command]
    return run_isolated(wrapped, without_python(variables) | own, folder=prefix)


def without_python(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, less those that would lead a Python to the packages of the user's shell."""
    return {name: value for name, value in variables.items() if name not in _FOREIGN_PYTHON}


def bash() -> str:
    return shutil.which("bash") or "/bin/bash"


def start(
    command: Command,
    variables: Mapping[str, str],
    *,
    folder: Path | None = None,
    stdin: int = DEVNULL,
    stdout: int | IO[bytes] = DEVNULL,
    stderr: int | IO[bytes] = DEVNULL,
    own_session: bool = True,
) -> Child:
    """Start a program with unbuffered pipes. In its own session, `stop` ends it but not Ctrl-C."""
    return subprocess.Popen(
        command,
        bufsize=0,
        env=variables,
        cwd=folder,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=own_session,
    )


def wait(child: Child, seconds: float | None) -> bool:
    """Whether it ended in that time."""
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None


def stop(child: Child) -> None:
    """End a process that leads its own session, and its children."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    wait(child, _REAP_SECONDS)


def read_end(file: IO[bytes], start: int = 0) -> str:
    """The end of a child's output file, read without moving the offset that the child shares."""
    size = os.fstat(file.fileno()).st_size
    start = max(start, size - _KEPT_OUTPUT_BYTES)
    return os.pread(file.fileno(), max(size - start, 0), start).decode(errors="replace")


def last_lines(text: str) -> str:
    """As much of a program's output as suits an error message."""
    lines = [line.rstrip()[:_LINE_LENGTH] for line in text.splitlines() if line.strip("- \t")]
    return "\n".join(lines[-_LOG_LINES:])
