"""Running an environment's programs, and saying how one that failed ended."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envforge.diagnose.verify.report import Outcome, failed
from envforge.system.process import Command, last_lines, run_isolated


@dataclass(frozen=True)
class ProgramRun:
    output: str
    fault: str | None  # how it ended, unless it ended well

    def failure(self, what: str, cause: str | None = None) -> Outcome:
        log = last_lines(self.output)
        cause = cause or log.rpartition("\n")[2]
        return failed(f"{what} {self.fault}{f': {cause}' if cause else ''}", log)


def run_program(
    command: Command, variables: Mapping[str, str], seconds: float, folder: Path | None = None
) -> ProgramRun:
    try:
        done = run_isolated(command, variables, folder=folder, seconds=seconds)
    except OSError as error:
        return ProgramRun("", f"could not be started ({error.strerror})")
    fault = describe_timeout(seconds) if done.timed_out else describe_exit(done.code)
    return ProgramRun(done.stdout, fault if done.code else None)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"died of signal {-code} ({signal.strsignal(-code)})"


def describe_timeout(seconds: float) -> str:
    return f"did not finish in {seconds:g} s (--timeout sets this limit)"
