"""What verify found."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"


@dataclass(frozen=True)
class Outcome:
    """How one piece of work ended."""

    status: Status
    detail: str
    facts: dict[str, Any] = field(default_factory=dict)
    log: str = ""  # for a failure, the traceback or the end of the program's output

    @property
    def passed(self) -> bool:
        return self.status is Status.PASS


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    device: str | None
    rank: int
    host: str | None
    log: str


@dataclass
class RankReport:
    """The checks of one process, and the facts that they turned up."""

    rank: int
    host: str | None
    checks: list[Check] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def add(self, name: str, outcome: Outcome, device: str | None = None) -> Outcome:
        self.checks.append(
            Check(name, outcome.status, outcome.detail, device, self.rank, self.host, outcome.log)
        )
        return outcome


@dataclass(frozen=True)
class Report:
    ranks: tuple[RankReport, ...]
    launcher: str | None = None

    @property
    def checks(self) -> list[Check]:
        return [check for rank in self.ranks for check in rank.checks]

    @property
    def ok(self) -> bool:
        return not self.count(Status.FAIL)

    def count(self, status: Status) -> int:
        return sum(check.status is status for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "counts": {status.value: self.count(status) for status in Status},
            "checks": [asdict(check) for check in self.checks],
            "launcher": self.launcher,
            "ranks": [{"rank": one.rank, "host": one.host, **one.facts} for one in self.ranks],
        }


def failed(detail: str, log: str = "") -> Outcome:
    return Outcome(Status.FAIL, detail, log=log)


def skipped(reason: str) -> Outcome:
    return Outcome(Status.SKIP, reason)


def passed(detail: str, **facts: Any) -> Outcome:
    return Outcome(Status.PASS, detail, facts)
