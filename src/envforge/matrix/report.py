"""The verdicts on a whole environment."""

from dataclasses import dataclass, field
from enum import StrEnum

from envforge.matrix.extensions import TorchBuild
from envforge.matrix.pairs import Conflict
from envforge.matrix.verdict import Verdict
from envforge.model.package import Package
from envforge.model.target import Gpu


class Evidence(StrEnum):
    MEASURED = "measured"  # this very file
    INFERRED = "inferred"  # a sibling build, the metadata, or the toolkit's own limits
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Result:
    package: Package
    gpu: Gpu
    verdict: Verdict
    evidence: Evidence
    reason: str
    refused: bool  # fails, or is a `jit` that the policy does not take

    def to_json(self) -> dict[str, str]:
        return {
            "package": self.package.name,
            "version": self.package.version,
            "build": self.package.build,
            "manager": self.package.manager,
            "gpu": self.gpu.name,
            "arch": self.gpu.capability.arch,
            "verdict": self.verdict,
            "evidence": self.evidence,
            "reason": self.reason,
        }


@dataclass
class Report:
    results: list[Result] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    advice: list[Conflict] = field(default_factory=list)  # conflicts that break a side feature only
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    torch: TorchBuild | None = None

    @property
    def refused(self) -> list[Result]:
        return [result for result in self.results if result.refused]

    @property
    def unknown(self) -> list[Result]:
        return [result for result in self.results if result.verdict is Verdict.UNKNOWN]
