"""The repairs that need solving: torch moves first, then as few other pins as can be.

With every pin lifted, the nearest torch that runs is found. The other pins are then put back, all
at once or by halves, and each that cannot return moves to its nearest version that does.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.version import Version

from envforge.errors import Refusal
from envforge.matrix.judge import CPU_BUILD, Judge
from envforge.model.framework import TORCH, frameworks
from envforge.model.package import Manager, Package, version_key
from envforge.model.profile import profile_of
from envforge.model.release import Release
from envforge.model.request import CondaRequirement, Request
from envforge.solve import pins
from envforge.solve.explain import Explainer
from envforge.solve.fallback import search, try_search
from envforge.solve.gate import known_fault
from envforge.solve.nearest import fit_versions, version_in
from envforge.solve.pins import Spec
from envforge.solve.repair.draft import Draft, Edit
from envforge.solve.repair.obstacles import why_hopeless
from envforge.solve.repair.sides import is_family
from envforge.solve.repair.translate import is_cuda_chooser
from envforge.solve.search import Solution, Stuck
from envforge.solve.workspace import Workspace
from envforge.system.credentials import redact

_TORCH_STEPS = 8
_PIN_STEPS = 3
_MOST_PINS_TO_STEP = 10

# For each line that is not as the draft has it: the versions to ask for, or None to drop it.
Lifted = Mapping[Spec, str | None]


@dataclass(frozen=True)
class Repaired:
    draft: Draft
    solution: Solution


class Relaxer:
    def __init__(self, workspace: Workspace, judge: Judge, draft: Draft) -> None:
        self._workspace = workspace
        self._judge = judge
        self._draft = draft
        self._lines = draft.lines()
        self._solved: dict[frozenset[tuple[Spec, str | None]], Solution | None] = {}
        self._pinned = [
            old
            for old, spec in self._lines.items()
            if pins.is_pinned(spec) or is_cuda_chooser(spec)
        ]

    @cached_property
    def hopeless(self) -> dict[Spec, str]:
        """The lines that no solve can help, with the reason."""
        wanted = pins.wanted_specs(self._draft.request)
        return {
            old: reason
            for old, spec in self._lines.items()
            if spec in wanted
            and not is_cuda_chooser(spec)
            and (reason := why_hopeless(self._workspace, spec, self._judge))
        }

    def repair(self) -> Repaired | None:
        if self.hopeless:
            return None
        if solution := self._solve({}):
            return Repaired(self._draft, solution)
        python = [old for old in self._pinned if old.name == "python"]
        others = [old for old in self._pinned if old not in python]
        if not self._solve(self._lifting(self._pinned)):
            return None
        keeps_python = self._solve(self._lifting(others)) is not None
        lifted = self._with_nearest_torch(self._lifting(others if keeps_python else self._pinned))
        # The family goes back last: an old extension must not hold out against a dozen other pins.
        waiting = sorted((old for old in lifted if not lifted[old]), key=self._restoring_order)
        absent = [old for old in waiting if not self._exists(self._lines[old])]
        lifted = self._restore(lifted, [old for old in waiting if old not in absent])
        lifted = self._to_nearest_versions(lifted)
        solution = self._solve(lifted)
        assert solution is not None
        edits = {old: self._edit(old, lifted[old], solution) for old in lifted}
        draft = self._draft.edited(edits)
        final = try_search(self._workspace, draft.request, self._judge)
        if final is None:
            edits = {old: Edit(self._spec(old, lifted[old]), edits[old].reason) for old in lifted}
            return Repaired(self._draft.edited(edits), solution)
        return Repaired(draft, final)

    def obstacles(self) -> dict[Spec, Lifted]:
        """The lines that cannot be solved with every pin lifted, and what each was tried in."""
        lifted = self._lifting(self._pinned)
        present = [old for old in self._lines if lifted.get(old, "") is not None]
        kept = [old for old in present if old.name == "python"]
        bare = {**lifted, **dict.fromkeys(old for old in present if old not in kept)}

        failed: dict[Spec, Lifted] = dict.fromkeys(self.hopeless, bare)

        def add(state: Lifted, lines: Sequence[Spec]) -> Lifted:
            more = {old: v for old, v in state.items() if old not in lines}
            more |= {old: lifted[old] for old in lines if old in lifted}
            if not lines or self._solve(more):
                return more
            if half := len(lines) // 2:
                return add(add(state, lines[:half]), lines[half:])
            failed[lines[0]] = more
            return state

        # torch first, so that the others get the blame. Then conda's, which fail without uv.
        def stage(old: Spec) -> int:
            is_conda = isinstance(self._lines[old], CondaRequirement)
            return 0 if self._project(old) == "torch" else 1 if is_conda else 2

        waiting = [old for old in present if old not in (*kept, *self.hopeless)]
        state: Lifted = bare
        if not self._solve({**lifted, **dict.fromkeys(self.hopeless)}):
            for _, lines in groupby(sorted(waiting, key=stage), stage):
                state = add(state, list(lines))
        return {old: failed[old] for old in present if old in failed}

    def explain(self, lifted: Lifted) -> Refusal:
        request = self._request(lifted)
        try:
            search(self._workspace, request, self._judge)
        except Stuck as stuck:
            return Explainer(self._workspace, request, self._judge).explain(stuck)
        return Refusal("only builds that had been presumed unfit run", "Run this again.")

    def label(self, old: Spec) -> str:
        spec = self._lines[old]
        side = "conda" if isinstance(spec, CondaRequirement) else "pip"
        tried = [f"as {spec.name}"] * (spec.name != old.name)
        tried += [f"from {side}"] * (type(spec) is not type(old))
        return (old.name or redact(old.text)) + f" (tried {' '.join(tried)})" * bool(tried)

    def _lifting(self, lines: Sequence[Spec]) -> dict[Spec, str | None]:
        return {old: None if is_cuda_chooser(self._lines[old]) else "" for old in lines}

    def _spec(self, old: Spec, versions: str | None) -> Spec | None:
        return None if versions is None else pins.with_versions(self._lines[old], versions)

    def _solve(self, lifted: Lifted) -> Solution | None:
        key = frozenset(lifted.items())
        if key not in self._solved:
            self._solved[key] = try_search(self._workspace, self._request(lifted), self._judge)
        return self._solved[key]

    def _request(self, lifted: Lifted) -> Request:
        edits = {old: Edit(self._spec(old, versions), "") for old, versions in lifted.items()}
        return self._draft.edited(edits).request

    def _project(self, old: Spec) -> str:
        return pins.project_of(self._lines[old])

    def _restoring_order(self, old: Spec) -> tuple[bool, bool]:
        return old.name != "python", is_family(self._lines[old]) or is_cuda_chooser(
            self._lines[old]
        )

    def _exists(self, spec: Spec) -> bool:
        if not isinstance(spec, CondaRequirement):
            return True
        if self._workspace.channels(self._judge.target.platform).matching(spec.text):
            return True
        return any(pins.allows(spec, version) for version in self._versions(spec))

    def _versions(self, spec: Spec) -> list[str]:
        manager: Manager = "conda" if isinstance(spec, CondaRequirement) else "pip"
        package = Package(manager=manager, name=spec.name or "", version="")
        return fit_versions(self._workspace, self._judge, package)

    def _with_nearest_torch(self, lifted: dict[Spec, str | None]) -> Lifted:
        """Without a pin on torch itself, a pin on its family says which torch was meant."""
        family = [old for old in lifted if is_family(self._lines[old]) and lifted[old] is not None]
        torch = [old for old in family if self._project(old) == "torch"]
        leaders = (
            torch or [old for old in family if self._project(old) in frameworks()[TORCH].family][:1]
        )
        if not leaders:
            return lifted
        as_pinned = {old: versions for old, versions in lifted.items() if old not in leaders}
        if self._solve(as_pinned):
            return as_pinned
        for version in self._nearest(leaders[0])[:_TORCH_STEPS]:
            moved = {**lifted, **dict.fromkeys(leaders, f"=={version}")}
            if self._solve(moved):
                return moved
        return lifted

    def _nearest(self, old: Spec) -> list[str]:
        """The other versions, nearest first; of two equally near, the newer."""
        spec = self._lines[old]
        versions = self._versions(spec)
        if spec.name == "python":
            versions = list(dict.fromkeys(f"{Release.parse(v)}.*" for v in versions))
        wanted = _pinned_version(spec)
        others = [v for v in versions if not pins.allows(spec, v.removesuffix(".*"))]
        return sorted(others, key=lambda text: _distance(version_key(text), wanted))

    def _restore(self, lifted: Lifted, lines: Sequence[Spec]) -> Lifted:
        restored = {old: versions for old, versions in lifted.items() if old not in lines}
        if not lines or self._solve(restored):
            return restored
        half = len(lines) // 2
        return self._restore(self._restore(lifted, lines[:half]), lines[half:]) if half else lifted

    def _to_nearest_versions(self, lifted: Lifted) -> Lifted:
        """A pin left open would jump to the newest version, and old code breaks on big jumps."""
        loose = sorted((old for old in lifted if lifted[old] == ""), key=self._restoring_order)
        # torch decides these, so there is nothing to choose.
        loose = [old for old in loose if self._project(old) not in frameworks()[TORCH].family]
        nearest = {old: f"=={found[0]}" for old in loose if (found := self._nearest(old))}
        if len(nearest) > 1 and self._solve({**lifted, **nearest}):
            return {**lifted, **nearest}
        for old in loose[:_MOST_PINS_TO_STEP]:
            solution = self._solve(lifted)
            taken = solution and version_in(solution, old.name or "")
            wanted = _pinned_version(self._lines[old])
            gap = _distance(version_key(taken), wanted) if taken else (4,)
            nearer = [v for v in self._nearest(old) if _distance(version_key(v), wanted) < gap]
            # Past the first few, whole series, of which the solver finds the one that goes.
            series = [_series(version, wanted) for version in nearer[_PIN_STEPS:]]
            for version in [*nearer[:_PIN_STEPS], *list(dict.fromkeys(series))[:_PIN_STEPS]]:
                if self._solve(moved := {**lifted, old: f"=={version}"}):
                    lifted = moved
                    break
        return lifted

    def _edit(self, old: Spec, versions: str | None, solution: Solution) -> Edit:
        spec = self._lines[old]
        if versions is None:
            return Edit(None, "it holds CUDA where nothing runs; the target now chooses")
        taken = version_in(solution, spec.name or "")
        if taken is None:
            return Edit(pins.with_versions(spec, ""), "nothing needs it any more")
        taken = (
            str(Release.parse(taken)) + ".*" if spec.name == "python" else taken.partition("+")[0]
        )
        return Edit(pins.with_versions(spec, f"=={taken}"), self._why(spec, solution))

    def _why(self, spec: Spec, solution: Solution) -> str:
        builds = list(self._builds_of(spec))
        if not builds:
            return "these sources lack that version"
        torch = f"torch {version_in(solution, 'torch')}"
        listing = self._workspace.channels(self._judge.target.platform).builds
        faults = [known_fault(build, self._judge.screen, listing) for build in builds]
        if all(faults):
            cuda = [
                f for build, f in zip(builds, faults, strict=True) if profile_of(build).uses_cuda
            ]
            is_cpu = not cuda and faults[-1] == CPU_BUILD.reason
            return (
                "these sources have only CPU builds of it" if is_cpu else str((cuda or faults)[-1])
            )
        if self._project_is_tied(spec, solution):
            return f"it does not go with {torch}"
        return "it cannot be installed beside the other packages"

    def _project_is_tied(self, spec: Spec, solution: Solution) -> bool:
        has_torch = version_in(solution, "torch") and pins.project_of(spec) != "torch"
        return bool(has_torch) and (is_family(spec) or spec.name == "python")

    def _builds_of(self, spec: Spec) -> Iterator[Package]:
        platform = self._judge.target.platform
        if isinstance(spec, CondaRequirement):
            yield from self._workspace.channels(platform).matching(spec.text)
            return
        for build in self._workspace.indexes.builds(spec.name or ""):
            is_usable = build.platform == "noarch" or (
                build.platform == platform and "linux" in build.filename
            )
            if is_usable and pins.allows(spec, build.version):
                yield build


def _pinned_version(spec: Spec) -> Version:
    versions = spec.version or "" if isinstance(spec, CondaRequirement) else pins.pip_versions(spec)
    numbers = re.findall(r"\d+(?:\.\d+)*", versions)
    return max(map(version_key, numbers), default=Version("0"))


def _series(text: str, wanted: Version) -> str:
    version = version_key(text)
    is_same_major = version.major == wanted.major
    return f"{version.major}.{version.minor}.*" if is_same_major else f"{version.major}.*"


def _distance(version: Version, wanted: Version) -> tuple[int, ...]:
    """In another series, the nearest is the first of a later one or the last of an earlier."""
    have, want = (*version.release, 0, 0)[:3], (*wanted.release, 0, 0)[:3]
    is_older = have < want
    for place in range(3):
        if gap := abs(have[place] - want[place]):
            rest = (-number if is_older else number for number in have[place + 1 :])
            return (3 - place, gap, is_older, *rest)
    return (0,)
