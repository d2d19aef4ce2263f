"""Why the torch in a lock is not a newer one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from envforge.model.package import Package, version_key
from envforge.model.profile import profile_of
from envforge.model.release import Release
from envforge.model.request import Request
from envforge.solve import pins
from envforge.solve.gate import known_fault
from envforge.solve.pip_side import PipSide
from envforge.solve.search import Solution
from envforge.solve.torch_variants import likely_variant
from envforge.solve.workspace import Workspace

_HELD_BACK = "the other packages and pins do not allow it"


class NewerTorches:
    def __init__(
        self, workspace: Workspace, request: Request, solution: Solution, torch: Package
    ) -> None:
        self._workspace = workspace
        self._solution = solution
        self._gate = solution.gate
        self._target = solution.gate.judge.target
        self._channels = workspace.channels(self._target.platform)
        self._specs = [spec for spec in pins.specs_of(request) if pins.project_of(spec) == "torch"]
        self._torch = torch
        self._pins_python = any(s.name == "python" and s.version for s in request.conda)
        if torch.manager == "conda":
            builds = self._channels.builds(torch.name)
        else:
            is_named = any(getattr(spec, "url", None) for spec in self._specs)
            builds = [] if is_named else PipSide(workspace, request, self._gate).wheels("torch")
        self._newer: defaultdict[str, list[Package]] = defaultdict(list)
        for build in sorted(builds, key=lambda build: version_key(build.version)):
            version = version_key(build.version)
            is_newer = version_key(version.public) > version_key(torch.version)
            if is_newer and not version.is_prerelease:
                self._newer[version.public].append(build)

    def reasons(self) -> Iterator[str]:
        """One line for each run of versions with the same reason, oldest first."""
        for reason, run in groupby(self._newer, self._reason):
            first, *rest = run
            yield f"{first}{f' to {rest[-1]}' if rest else ''}: {reason}"

    def index_hint(self) -> str | None:
        if self._torch.manager != "pip" or self._workspace.sources.uses_torch_index:
            return None
        for version, builds in reversed(self._newer.items()):
            series = Release.parse(version)
            is_wanted = all(pins.allows(spec, version) for spec in self._specs)
            variant = likely_variant(self._target, series)
            is_unfit = all(map(self._gate.reason, builds))
            # The index's wheels are for the same Pythons and glibc as PyPI's.
            if is_wanted and variant and is_unfit and self._held_back(builds) == _HELD_BACK:
                return f"--torch-index should allow torch {series}, from PyTorch's {variant} index."
        return None

    def _reason(self, version: str) -> str:
        if spec := next((s for s in self._specs if not pins.allows(s, version)), None):
            return f"the spec asks for {spec.text}"
        builds = self._newer[version]
        if self._target.gpus and self._torch.manager == "conda":
            builds = [build for build in builds if profile_of(build).uses_cuda]
            if not builds:
                return "the channels have only CPU builds"
        faults = {
            build: known_fault(build, self._gate.reason, self._channels.builds) for build in builds
        }
        if fit := [build for build, fault in faults.items() if not fault]:
            return self._held_back(fit)
        oldest_cuda = min(builds, key=lambda build: str(profile_of(build).toolkit))
        return faults[oldest_cuda] or ""

    def _held_back(self, builds: Sequence[Package]) -> str:
        python = Release.parse(self._solution.base.python or "0")
        if self._torch.manager == "conda":
            tags = (f"py{python.major}{python.minor}", f"py{python}")
            has_python = any(tag in build.build for build in builds for tag in tags)
            is_free = has_python or not self._pins_python
            return _HELD_BACK if is_free else f"no build that runs is for Python {python}"
        floor = min(filter(None, (self._target.platform.wheel_glibc(b.filename) for b in builds)))
        if floor > self._target.glibc:
            return f"needs glibc {floor}"
        if not any(self._target.platform.takes_wheel(build.filename, python) for build in builds):
            return f"no wheel for Python {python}"
        return _HELD_BACK
