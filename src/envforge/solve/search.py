"""The loop over the two solvers: conda, then pip, then the builds against one another.

Each fault yields the branches that might mend it, best first, and they are tried depth first.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from envforge.build.toolchain import NoToolchain
from envforge.engines.failures import MissingExtra, Unsolvable, Yanked
from envforge.engines.uv import PipAnswer
from envforge.errors import Refusal
from envforge.matrix import extensions
from envforge.matrix.environment import judge_environment
from envforge.matrix.extensions import TorchBuild
from envforge.matrix.pairs import Conflict, ConflictKind, needs_of
from envforge.matrix.report import Report
from envforge.model.package import Package
from envforge.model.request import Request
from envforge.model.roles import conda_name
from envforge.solve.branch import Branch, gave_up
from envforge.solve.building import BuildPlan, in_build_order
from envforge.solve.conda_side import CondaSide
from envforge.solve.feedback import Feedback, Wish
from envforge.solve.gate import Gate
from envforge.solve.pip_side import Base, PipSide
from envforge.solve.toolchain_step import ToolchainStep, range_conflicts
from envforge.solve.workspace import Workspace

MAX_ATTEMPTS = 24


@dataclass(frozen=True)
class Solution:
    packages: list[Package]
    base: Base
    gate: Gate
    builds: list[Package] = field(default_factory=list)  # from source, in build order
    warnings: list[str] = field(default_factory=list)


@dataclass
class Stuck(Exception):
    """No branch led anywhere. The first fault met is the one to explain."""

    fault: Unsolvable | Conflict
    wishes: list[Wish]
    conda: list[Package]  # conda's first solution, if it had one
    request: Request  # with its source builds planned
    toolchain_fault: NoToolchain | None = None
    is_toolchain_alone: bool = False  # all else was solved


class Search:
    """A trial asks only what the solvers would take, and checks no build against another."""

    def __init__(
        self, workspace: Workspace, plan: BuildPlan, gate: Gate, *, is_trial: bool = False
    ) -> None:
        self._workspace = workspace
        self._plan = plan
        self._request = request = plan.request
        self._gate = gate
        self._is_trial = is_trial
        self._channels = workspace.channels(gate.judge.target.platform)
        self._conda = CondaSide(self._channels, request, gate, workspace.preferred)
        self._pip = PipSide(workspace, request, gate, plan.built)
        self._feedback = Feedback(self._conda, self._pip, request, gate.judge.target)
        self._tried: set[Branch] = set()
        self._faults: list[Unsolvable | Conflict] = []
        self._first_conda: list[Package] = []
        self._torches_met: dict[Package | None, TorchBuild] = {}
        self._toolchain_fault: NoToolchain | None = None

    def run(self) -> Solution:
        if solution := self._explore([Branch()]):
            return solution
        conflicts = [fault for fault in self._faults if isinstance(fault, Conflict)]
        fault = next(iter(conflicts or self._faults), gave_up("conda"))
        if conflicts and conflicts[0].is_misfit:
            fault = self._nearest_miss(conflicts[0])
        wishes = self._feedback.wishes
        stuck = Stuck(fault, wishes, self._first_conda, self._request, self._toolchain_fault)
        stuck.is_toolchain_alone = self._toolchain_fault is not None
        raise stuck

    def _nearest_miss(self, first: Conflict) -> Conflict:
        """The solver starts from an extension's newest build, which nobody asked for."""
        judge, torch = self._gate.judge, self._torches_met[first.other]
        for build in (first.package, *reversed(self._builds_of(first.package))):
            measured = judge.evidence(build)[0]
            if extensions.built_against(build, measured) == torch.series:
                return extensions.misfit(build, measured, torch) or first
        return first

    def _builds_of(self, package: Package, python: str | None = None) -> list[Package]:
        if package.manager == "conda":
            return self._channels.builds(package.name)
        return self._pip.wheels(package.name, python)

    def _explore(self, branches: Iterable[Branch]) -> Solution | None:
        for branch in branches:
            if len(self._tried) >= MAX_ATTEMPTS:
                break
            if branch not in self._tried:
                self._tried.add(branch)
                if solution := self._attempt(branch):
                    return solution
        return None

    def _attempt(self, branch: Branch) -> Solution | None:
        try:
            conda = self._conda.solve(branch)
        except Unsolvable as dead_end:
            self._faults.append(dead_end)
            return None
        self._first_conda = self._first_conda or conda
        base = self._base(conda, branch)
        answer = PipAnswer([])
        if self._request.pip or branch.pip:
            try:
                answer = self._pip.solve(base, branch)
            except Unsolvable as dead_end:
                self._faults.append(dead_end)
                return self._explore(self._feedback.after_dead_end(dead_end, base, branch))
        scripted = list(filter(self._workspace.needs_script, answer.packages))
        builds = in_build_order([*scripted, *self._plan.fixed], self._workspace.building)
        packages = [*conda, *(package for package in answer.packages if package not in scripted)]
        warnings = [_about_extras(text, scripted) for text in answer.warnings]
        solution = Solution(packages, base, self._gate, list(builds), warnings)
        return solution if self._is_trial else self._review(solution, branch)

    def _review(self, solution: Solution, branch: Branch) -> Solution | None:
        report = judge_environment(self._gate.judge, solution.packages)
        refused = (Conflict(r.package, None, f"{r.package}: {r.reason}") for r in report.refused)
        building, builds = self._workspace.building, solution.builds
        ranges = range_conflicts(builds, solution.packages, building)
        if conflict := next(chain(report.conflicts, refused, ranges), None):
            self._faults.append(conflict)
            if report.torch:
                self._torches_met[report.torch.package] = report.torch
            return self._explore(self._remedies(conflict, report, solution.base, branch))

        step = ToolchainStep(building, self._gate.judge, lambda: self._torches(report, solution))
        if branches := step.next_branches(builds, solution.packages, report.torch, branch):
            found = self._explore(branches)
            self._toolchain_fault = step.fault or self._toolchain_fault
            return found

        # The rest are preferences: where one cannot be met, the solution stands.
        pip = [package for package in solution.packages if package.manager == "pip"]
        better = [
            self._feedback.to_python_with_wheels(pip, solution.base, branch),
            *(next(_meeting_need(advice, branch)) for advice in report.advice),
        ]
        return self._explore(filter(None, better)) or solution

    def _torches(self, report: Report, solution: Solution) -> list[Package]:
        if report.torch and report.torch.package.manager == "conda":
            return self._channels.builds(report.torch.package.name)
        return self._pip.wheels("torch", solution.base.python)

    def _base(self, conda: list[Package], branch: Branch) -> Base:
        python = next((package for package in conda if package.name == "python"), None)
        if not (python and (self._request.pip or branch.pip)):
            return Base(python.version if python else "", {}, conda)
        if re.search(r"pypy|graalpy|cp3\d+t$", python.build):
            raise Refusal(
                f"pip packages can be locked only for standard CPython, not for {python}.",
                "Ask for a standard Python, or take those packages from conda.",
            )
        return Base(python.version, self._workspace.contents.distributions(conda), conda)

    def _with_same_need(self, conflict: Conflict, base: Base) -> Iterator[Package]:
        """The other wheels that would fail alike. conda's builds carry their needs already."""
        package, need, other = conflict.package, conflict.need, conflict.other
        if not (need and other and package.is_wheel):
            return
        for wheel in self._pip.wheels(package.name, base.python):
            needs = needs_of(wheel, self._gate.judge.target.cuda)
            if any(n.other == need.other and not n.allows(other.version) for n in needs):
                yield wheel

    def _remedies(
        self, conflict: Conflict, report: Report, base: Base, branch: Branch
    ) -> Iterator[Branch]:
        package, other, torch = conflict.package, conflict.other, report.torch
        is_about_torch = torch is not None and other == torch.package
        if conflict.need:
            paired = branch.adding(paired={package}) if is_about_torch else branch
            yield from _meeting_need(conflict, paired)
        if conflict.kind is ConflictKind.UNMET_NEED or not (torch and is_about_torch):
            yield branch.adding(excluded={package, *self._with_same_need(conflict, base)})
            return
        if package in branch.paired:
            # torch was moved for this very build. Its others are tried where torch is still free.
            yield branch.adding(excluded={torch.package})
            return
        judge, builds = self._gate.judge, self._builds_of(package, base.python)
        misfits = {b for b in builds if extensions.misfit(b, judge.evidence(b)[0], torch)}
        yield branch.adding(excluded={package, *misfits})
        yield branch.adding(excluded={package if conflict.need else torch.package})


def _about_extras(warning: MissingExtra | Yanked, scripted: list[Package]) -> str:
    """uv is told a source build's requirements, and so knows none of its extras."""
    name = warning.project
    if isinstance(warning, MissingExtra) and any(package.name == name for package in scripted):
        return f"{name} is built from source, and its extra `{warning.extra}` adds no packages."
    return warning.detail


def _meeting_need(conflict: Conflict, branch: Branch) -> Iterator[Branch]:
    need, other = conflict.need, conflict.other
    assert need is not None
    conda, pip = f"{conda_name(need.other)} {need.versions}", f"{need.other}{need.versions}"
    if other and other.manager == "conda":
        yield branch.adding(conda_limits={f"{other.name} {need.versions}"})
    elif other:
        yield branch.adding(pip_limits={pip})
    elif conflict.package.manager == "pip":
        yield branch.adding(pip={pip}, conda={"python", "pip"})
    else:
        yield branch.adding(conda={conda})
