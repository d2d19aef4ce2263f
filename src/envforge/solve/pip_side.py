"""The pip half of a solve, on top of what conda installs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envforge.engines.failures import (
    ConflictingUrls,
    MissingExtra,
    NoUsableFile,
    Unsolvable,
    VersionConflict,
)
from envforge.engines.uv import PipAnswer, PipTask, Stub
from envforge.matrix.environment import torch_build
from envforge.model.framework import TORCH, frameworks
from envforge.model.package import Package, version_key
from envforge.model.release import Release
from envforge.model.request import PipRequirement, Request
from envforge.model.roles import listed
from envforge.solve import pins
from envforge.solve.branch import MAX_ROUNDS, MAX_ROUNDS_UNPRESUMING, Branch, gave_up
from envforge.solve.gate import Gate
from envforge.solve.torch_variants import variants_for
from envforge.solve.workspace import Workspace
from envforge.sources import torch_index
from envforge.sources.contents import Distribution

_GPU_EXTRA = re.compile(r"[\w-]*(?:cuda|cu\d|gpu)")


@dataclass(frozen=True)
class Base:
    """What the pip packages are installed on."""

    python: str
    provided: Mapping[str, Distribution]
    conda: Sequence[Package] = ()


class PipSide:
    def __init__(
        self,
        workspace: Workspace,
        request: Request,
        gate: Gate,
        built: frozenset[str] = frozenset(),
    ) -> None:
        self._built = built
        self._workspace = workspace
        self._request = request
        self._gate = gate
        self._target = gate.judge.target
        self._with_extras: set[str] = set()
        self._replaced = {*(spec.name for spec in request.pip if spec.url), *built} - {"torch"}

    def solve(self, base: Base, branch: Branch) -> PipAnswer:
        if any(spec.name == "torch" for spec in self._request.pip):
            self._gate.watched["pip"].add("torch")
        for _ in range(MAX_ROUNDS if self._gate.presume else MAX_ROUNDS_UNPRESUMING):
            answer = self.solve_unjudged(base, branch)
            if not self._admits(answer, base):
                continue
            if not (self._workspace.sources.uses_torch_index or self._pyg_extensions()):
                return answer
            if fitted := self._fit_to_torch(base, branch, answer):
                return fitted
        raise gave_up("pip")

    def solve_unjudged(self, base: Base, branch: Branch) -> PipAnswer:
        """With --torch-index, PyG's extensions wait until torch is known."""
        self._require_torch_wheel(base)
        waiting = self._pyg_extensions()
        requirements = [spec for spec in self._request.pip if spec not in waiting]
        branch = branch.adding(pip={"torch"}) if waiting else branch
        return self._compile(base, branch, requirements, self._family_files(base, branch))

    def wheels(self, name: str, python: str | None = None) -> list[Package]:
        """A project's wheels for the target's platform; with `python`, only those it installs."""
        workspace = self._workspace
        files = workspace.indexes.builds(name)
        if workspace.sources.uses_torch_index and name in frameworks()[TORCH].family:
            strict = self._gate.judge.policy.strict_driver
            variants = variants_for(self._target, strict_driver=strict)
            files = [*files, *torch_index.torch_index_files(workspace.indexes, name, variants)]
        files = [file for file in files if self._target.platform.wheel_glibc(file.filename)]
        return [file for file in files if python is None or self._installs(file, python)]

    def _require_torch_wheel(self, base: Base) -> None:
        """Spares a run of uv for each Python that the torch asked for has no fit wheel for."""
        specs = [
            s for s in self._request.pip if s.name == "torch" and not s.url and ";" not in s.text
        ]
        if not specs or "torch" in base.provided:
            return
        allowed = [w for w in self.wheels("torch") if all(pins.allows(s, w.version) for s in specs)]
        if allowed and not any(
            self._installs(wheel, base.python) and not self._gate.reason(wheel) for wheel in allowed
        ):
            python = Release.parse(base.python)
            detail = f"{specs[0].text} has no usable wheel for Python {python}."
            raise NoUsableFile("pip", detail, frozenset(["torch"]))

    def _installs(self, wheel: Package, python: str) -> bool:
        target = self._target
        return target.platform.takes_wheel(wheel.filename, Release.parse(python), target.glibc)

    def _pyg_extensions(self) -> list[PipRequirement]:
        if not self._workspace.sources.uses_pyg_index:
            return []
        named = (s for s in self._request.pip if not s.url and s.name not in self._built)
        return [spec for spec in named if spec.name in listed().pyg_extensions]

    def _family_files(self, base: Base, branch: Branch) -> list[Package]:
        """From PyTorch's indexes, the best variant of each version that is not known to fail."""
        if not self._workspace.sources.uses_torch_index:
            return []
        excluded = {package.url for package in branch.excluded}
        named = {spec.name or "" for spec in self._request.pip if not spec.url}
        pinned = re.findall(r"\+(cu\d+|cpu)\b", " ".join(spec.text for spec in self._request.pip))
        best: dict[tuple[str, str], Package] = {}
        for name in sorted({"torch", *named} - base.provided.keys()):
            for wheel in (
                self.wheels(name, base.python) if name in frameworks()[TORCH].family else ()
            ):
                variant = torch_index.variant_of(wheel)
                if variant in pinned:
                    best[name, wheel.version] = wheel
                elif variant and wheel.url not in excluded and not self._gate.reason(wheel):
                    best.setdefault((name, version_key(wheel.version).public), wheel)
        return list(best.values())

    def _fit_to_torch(self, base: Base, branch: Branch, first: PipAnswer) -> PipAnswer | None:
        """Solve again, with the family and PyG's extensions built for the torch now chosen."""
        torch = torch_build(self._gate.judge, [*base.conda, *first.packages])
        if torch is None:
            return first
        waiting = self._pyg_extensions()
        built_for = torch.package.version, None if torch.is_cpu else torch.toolkit
        page = torch_index.pyg_page(self._workspace.indexes, *built_for) if waiting else None
        on_page = self._workspace.indexes.page(page) if page else []
        offered = [wheel for wheel in on_page if self._installs(wheel, base.python)]
        variant = torch_index.variant_of(torch.package)
        for package in first.packages:
            if variant and package.name in frameworks()[TORCH].family:
                wheels = self.wheels(package.name, base.python)
                offered += [wheel for wheel in wheels if torch_index.variant_of(wheel) == variant]
        limits = {f"torch==={torch.package.version}"} if torch.package.manager == "pip" else set()
        pinned = branch.adding(pip={"torch"}, pip_limits=limits)
        try:
            answer = self._compile(base, pinned, self._request.pip, offered, wheels_of=waiting)
        except Unsolvable:
            if torch.package.manager == "conda":
                raise
            self._gate.reject(torch.package, "no wheels of the extensions fit it")
            return None
        return answer if self._admits(answer, base) else None

    def _admits(self, answer: PipAnswer, base: Base) -> bool:
        wheels = [package for package in answer.packages if package.is_wheel]
        return self._gate.admits(wheels, lambda name: self.wheels(name, base.python))

    def _compile(
        self,
        base: Base,
        branch: Branch,
        requirements: Sequence[PipRequirement],
        offered: Sequence[Package],
        wheels_of: Sequence[PipRequirement] = (),
    ) -> PipAnswer:
        request, workspace = self._request, self._workspace
        lines = ["-e " * spec.editable + spec.text for spec in requirements]
        recipes = filter(None, (workspace.building.recipes.find(n) for n in sorted(self._built)))
        task = PipTask(
            python=base.python,
            requirements=[*lines, *sorted(branch.pip)],
            constraints=[
                *(spec.text for spec in request.pip_constraints),
                *sorted(branch.pip_limits),
                *self._exclusions(base, branch, offered),
            ],
            offered=offered,
            preferred=[package for package in workspace.preferred if package.manager == "pip"],
            options=[
                *["--prerelease=allow"] * request.prereleases,
                *(f"--no-binary={name}" for name in request.no_binary),
                *(f"--only-binary={name}" for name in request.only_binary),
                *(f"--only-binary={spec.name}" for spec in wheels_of),
            ],
            hashes={spec.name: spec.hashes for spec in requirements if spec.name},
            declared={(recipe.name, None): recipe.requires for recipe in recipes},
        )
        # A stub's extras are read only when asked for, since that means downloading its package.
        while True:
            stubs = self._stubs(base)
            try:
                answer = workspace.pip.compile(replace(task, stubs=stubs), self._target)
            except ConflictingUrls as failure:
                # A URL that turns out to be a project that conda installs replaces conda's copy.
                if failure.name in {*self._replaced, "torch"}:
                    raise
                self._replaced.add(failure.name)
                continue
            lacking = {w.project for w in answer.warnings if isinstance(w, MissingExtra)}
            lacking &= {stub.name for stub in stubs}
            if lacking <= self._with_extras:
                break
            self._with_extras |= lacking
        self._require_gpu_extras(answer)
        return workspace.pip.with_requirements(answer, base.python, self._target)

    def _require_gpu_extras(self, answer: PipAnswer) -> None:
        """uv backtracks to a release from before the extra, which would run on the CPU."""
        wheels = {package.name for package in answer.packages if package.is_wheel}
        for warning in answer.warnings if self._target.gpus else ():
            is_gpu_extra = isinstance(warning, MissingExtra) and _GPU_EXTRA.match(warning.extra)
            if is_gpu_extra and warning.project in wheels:
                raise VersionConflict("pip", warning.detail, frozenset([warning.project]))

    def _stubs(self, base: Base) -> list[Stub]:
        extras = self._workspace.contents.extra_requirements
        return [
            Stub(name, found.version, tuple(extras(found)) if name in self._with_extras else ())
            for name, found in sorted(base.provided.items())
            if name not in self._replaced
        ]

    def _exclusions(self, base: Base, branch: Branch, offered: Sequence[Package]) -> Iterator[str]:
        excluded = [package for package in branch.excluded if package.manager == "pip"]
        unfit = {(p.name, p.version) for p in (*excluded, *self._gate.rejected("pip"))}
        is_fit: defaultdict[tuple[str, str], bool] = defaultdict(bool)
        for name in self._gate.watched["pip"] - base.provided.keys():
            for wheel in self.wheels(name, base.python):
                is_fit[name, wheel.version] |= not self._gate.reason(wheel)
        unfit |= {release for release, fits in is_fit.items() if not fits}
        # "!=2.9.0" would shut out 2.9.0+cu126 too, which outranks plain 2.9.0 anyway.
        listed = self._workspace.indexes.builds
        local = {
            (wheel.name, version_key(wheel.version).public)
            for name in {name for name, _ in unfit}
            for wheel in (*offered, *listed(name))
            if wheel.name == name
            and "+" in wheel.version
            and (name, wheel.version) not in unfit
            and self._installs(wheel, base.python)
        }
        for name, version in sorted(unfit - local):
            if name not in base.provided:
                yield f"{name}!={version}"
