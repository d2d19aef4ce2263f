"""The conditions that source builds put on a solution: their ranges, and a toolchain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from envforge.build.recipe import in_range
from envforge.build.toolchain import NoToolchain, toolchain_fault, toolchain_specs
from envforge.matrix.extensions import TorchBuild
from envforge.matrix.judge import Judge
from envforge.matrix.pairs import Conflict, Need
from envforge.model.package import Package, requirement_name
from envforge.model.roles import project_name
from envforge.solve.branch import Branch
from envforge.solve.building import Building


def range_conflicts(
    builds: Sequence[Package], packages: Sequence[Package], building: Building
) -> Iterator[Conflict]:
    installed = {project_name(package.name): package for package in (*packages, *builds)}
    for build in builds:
        recipe, shown = building.recipe_for(build.name), f"{build.name} {build.version}"
        if building.forbidden:
            yield Conflict(build, None, f"{shown} has no wheel that fits, and --no-build is set")
        if not in_range(build.version, recipe.versions):
            yield Conflict(
                build, None, f"the recipe covers {recipe.name}{recipe.versions}, not {shown}"
            )
        torch = [f"torch{recipe.torch_range(build.version)}"] if recipe.needs_torch else []
        for text in (*torch, *recipe.dependencies):
            name = requirement_name(text)
            versions, other = text[len(name) :].strip(), installed.get(project_name(name))
            if ";" in text or "[" in text or (other and in_range(other.version, versions)):
                continue
            reason = f"{shown} builds only with {text}" + (
                f", not {other.version}" if other else ""
            )
            yield Conflict(build, other, reason, Need(project_name(name), versions, reason, True))


class ToolchainStep:
    """`torches` lists the builds that the solution's torch could be exchanged for."""

    def __init__(
        self, building: Building, judge: Judge, torches: Callable[[], Sequence[Package]]
    ) -> None:
        self._building = building
        self._judge = judge
        self._torches = torches
        self.fault: NoToolchain | None = None

    def next_branches(
        self,
        builds: Sequence[Package],
        packages: Sequence[Package],
        torch: TorchBuild | None,
        branch: Branch,
    ) -> Iterator[Branch] | None:
        """None when the solution has the toolchain that it needs."""
        try:
            specs = self._specs(builds, torch)
        except NoToolchain as fault:
            self.fault = fault
            return self._other_torches(torch, branch, lambda other: self._lacks(builds, other))
        if specs != branch.toolchain:
            return self._with_toolchain(specs, builds, torch, branch)
        if builds and (limit := toolchain_fault(packages, torch, self._judge.target)):
            return iter([replace(branch, toolchain_limits=branch.toolchain_limits | {limit})])
        return None

    def _specs(self, builds: Sequence[Package], torch: TorchBuild | None) -> frozenset[str]:
        recipes = [self._building.recipe_for(build.name) for build in builds]
        return frozenset(
            toolchain_specs(recipes, torch, self._judge.target, self._building.toolchain)
        )

    def _lacks(self, builds: Sequence[Package], torch: TorchBuild) -> bool:
        try:
            self._specs(builds, torch)
        except NoToolchain:
            return True
        return False

    def _with_toolchain(
        self,
        specs: frozenset[str],
        builds: Sequence[Package],
        torch: TorchBuild | None,
        branch: Branch,
    ) -> Iterator[Branch]:
        yield replace(branch, toolchain=specs, toolchain_limits=frozenset())
        beside = f" beside {torch.package}" if torch else ""
        self.fault = self.fault or NoToolchain(
            f"The toolchain for building {', '.join(build.name for build in builds)} cannot be "
            f"installed{beside}: {', '.join(sorted(specs))}.",
            "Loosen the spec's pins on compilers and CUDA, or pass --toolchain system.",
        )
        yield from self._other_torches(
            torch, branch, lambda other: torch is not None and other.toolkit == torch.toolkit
        )

    def _other_torches(
        self, torch: TorchBuild | None, branch: Branch, is_no_better: Callable[[TorchBuild], bool]
    ) -> Iterator[Branch]:
        if torch:
            builds = (TorchBuild.of(p, self._judge.evidence(p)[0]) for p in self._torches())
            excluded = {torch.package, *(build.package for build in builds if is_no_better(build))}
            bare = replace(branch, toolchain=frozenset(), toolchain_limits=frozenset())
            yield bare.adding(excluded=excluded)
