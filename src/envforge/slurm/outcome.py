"""What became of a job, from Slurm's record of it and from its log."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from envforge.data import Facts, read_facts
from envforge.slurm.client import JobId, Record
from envforge.slurm.script import END_MARK, Job

_CANNOT_EXECUTE = (126, 127)  # the shell's statuses


class State(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out-of-memory"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    NODE_FAILURE = "node-failure"
    NOT_RUN = "not-run"  # envforge withdrew it; `reason` says why
    UNKNOWN = "unknown"


class SlurmFacts(Facts, frozen=True):
    final_states: dict[str, State]  # by Slurm's name
    log_patterns: dict[State, str]
    waiting_advice: dict[str, str]  # by a pattern for the reason


@cache
def _facts() -> SlurmFacts:
    return read_facts("slurm", SlurmFacts)


_WORDING = {
    State.COMPLETED: ("completed", ""),
    State.FAILED: ("failed", ""),
    State.TIMEOUT: ("ran out of time", "Ask for more with --time."),
    State.OUT_OF_MEMORY: ("ran out of memory", "Ask for more with --mem."),
    State.CANCELLED: ("was cancelled", "Run the command again to submit it anew."),
    State.PREEMPTED: ("was preempted", "Submit it again, or choose another --partition."),
    State.NODE_FAILURE: ("was ended by a node failure", "Submit it again."),
    State.NOT_RUN: ("was not run", ""),
    State.UNKNOWN: (
        "left the queue, and neither Slurm nor its log says how",
        "It may have been cancelled before it started, or lost its node. Submit it again.",
    ),
}


@dataclass(frozen=True)
class Outcome:
    job: Job
    id: JobId
    state: State
    exit_status: int | None = None  # of the script, if it reached its end
    nodes: str = ""
    reason: str = ""
    has_log: bool = False

    @property
    def summary(self) -> str:
        text = f"Job {self.id} ({self.job.name}) {_WORDING[self.state][0]}"
        if self.state is State.FAILED and self.exit_status:
            text += f" with exit status {self.exit_status}"
        elif self.state in (State.FAILED, State.NOT_RUN) and self.reason not in ("", "None"):
            text += f": {self.reason}"
        return f"{text}."

    @property
    def hints(self) -> list[str]:
        hints = [_WORDING[self.state][1]]
        if self.state is State.FAILED and not self.has_log:
            hints.append(
                f"It wrote no log. If the nodes cannot see {self.job.folder}, "
                "give --job-dir a shared folder."
            )
        if self.exit_status in _CANNOT_EXECUTE:
            hints.append("A program was not found on the node, or cannot run there.")
        if self.has_log:
            hints.append(f"Its log is {self.job.log}.")
        return list(filter(None, hints))

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.job.name,
            "id": self.id.number,
            "state": self.state.value,
            "exit_status": self.exit_status,
            "nodes": self.nodes or None,
            "script": str(self.job.script),
            "log": str(self.job.log),
        }


def final_state(record: Record) -> State | None:
    """None while the job is in the queue, or if the record is blank."""
    return _facts().final_states.get(record.state)


def exit_status_in(log: str) -> int | None:
    statuses = re.findall(rf"{END_MARK} ([0-9]+)\n", log)
    return int(statuses[-1]) if statuses else None


def shows_end(log: str) -> bool:
    """Whether the script has reached its last line, or Slurm has said why it did not."""
    return exit_status_in(log) is not None or _state_in(log) is not None


def judge(job: Job, job_id: JobId, record: Record, log: str) -> Outcome:
    """The outcome of a job that has left the queue. `log` is the end of its log."""
    state, logged, status = final_state(record), _state_in(log), exit_status_in(log)
    if state is None and status == 0:
        state = State.COMPLETED
    elif state is None:
        state = logged or (State.UNKNOWN if status is None else State.FAILED)
    elif logged is State.OUT_OF_MEMORY and state in (State.FAILED, State.CANCELLED):
        # Slurm's state says so only where a cgroup limit was hit in the batch step itself.
        state = logged
    return Outcome(job, job_id, state, status, record.nodes, record.reason, has_log=bool(log))


def describe_wait(record: Record) -> str:
    """What a job that is still in the queue is doing."""
    if record.state == "RUNNING":
        return f"is running on {record.nodes}."
    if record.reason in ("", "None"):
        return f"is {record.state.lower()}."
    advice = _facts().waiting_advice
    fitting = [text for pattern, text in advice.items() if re.search(pattern, record.reason)]
    return " ".join([f"is {record.state.lower()}: {record.reason}.", *fitting[:1]])


def _state_in(log: str) -> State | None:
    patterns = _facts().log_patterns.items()
    return next((state for state, pattern in patterns if re.search(pattern, log, re.M)), None)
