"""Turning a failed solve into a refusal that a chemist can act on.

The solve is repeated with one condition after another lifted. The first that succeeds shows which
build stands in the way, and why.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envforge.errors import Refusal
from envforge.hardware.drivers import first_driver, newer_levels
from envforge.matrix.environment import judge_environment
from envforge.matrix.judge import CPU_BUILD, Judge, is_stated_cpu_build
from envforge.matrix.pairs import Conflict
from envforge.matrix.report import Result
from envforge.matrix.verdict import Verdict
from envforge.model.package import Package, requirement_name, version_key
from envforge.model.profile import kernel_holder
from envforge.model.release import Release
from envforge.model.request import Request
from envforge.model.roles import Role, project_name, role_of
from envforge.model.target import Target
from envforge.solve import pins
from envforge.solve.building import is_buildable
from envforge.solve.clash import explain_clash, wants_another_torch, why_no_cuda_build
from envforge.solve.fallback import try_search
from envforge.solve.gate import Exemption, all_but_cpu_builds, known_fault
from envforge.solve.nearest import dependents, ways_out
from envforge.solve.search import Solution, Stuck
from envforge.solve.torch_variants import likely_variant
from envforge.solve.workspace import Workspace

_ANY_DRIVER = Release(99, 0)
_ANY_GLIBC = Release(2, 99)
_MAX_NARROWING = 6


class NeedsGpu(Refusal):
    """The target has no GPU, and the spec cannot be solved without one."""


def describe_target(target: Target) -> str:
    if not target.gpus:
        return "a machine without a GPU"
    driver = f"driver {target.driver}, " if target.driver else ""
    return f"{' and '.join(map(str, target.gpus))} with {driver}CUDA {target.cuda}"


class Explainer:
    def __init__(self, workspace: Workspace, request: Request, judge: Judge) -> None:
        self._workspace = workspace
        self._request = request
        self._judge = judge
        self._target = judge.target
        self._channels = workspace.channels(judge.target.platform)

    def explain(self, stuck: Stuck) -> Refusal:
        if stuck.toolchain_fault and stuck.is_toolchain_alone:
            stuck.toolchain_fault.hints = (*self._driver_hint(), *stuck.toolchain_fault.hints)
            return stuck.toolchain_fault
        refusal = self._explain_binaries(stuck)
        refusal.hints = (*self._extra_hint(), *refusal.hints)
        if stuck.toolchain_fault:
            refusal.message += f"\nA source build is no way out: {stuck.toolchain_fault.message}"
            refusal.hints += stuck.toolchain_fault.hints
        elif self._workspace.building.forbidden and any(
            is_buildable(spec, self._workspace.building)
            for spec in pins.wanted_specs(self._request)
        ):
            refusal.hints += ("Without --no-build, an extension that has no binary is compiled.",)
        return refusal

    def _extra_hint(self) -> Iterator[str]:
        major = self._target.cuda.major if self._target.cuda else 99
        lowered: dict[pins.Spec, pins.Spec] = {
            spec: pins.with_extra_for(spec, major) for spec in self._request.pip
        }
        if new := [spec.text for old, spec in lowered.items() if spec != old]:
            request = pins.rewritten(self._request, lowered)
            if try_search(self._workspace, request, self._judge):
                yield f"It solves with {', '.join(new)}."

    def _driver_hint(self) -> Iterator[str]:
        """The oldest of a few newer drivers with which the whole spec solves."""
        cuda = self._target.cuda
        for level in newer_levels(cuda) if cuda else ():
            target = replace(self._target, cuda=level, driver=None)
            judge = Judge(target, self._judge.policy, self._judge.measurer)
            if try_search(self._workspace, self._request, judge):
                yield (
                    f"The driver is the limit: it solves with {first_driver(level)} (CUDA {level})"
                    ". If the machine has that, say so with --driver."
                )
                return

    def _explain_binaries(self, stuck: Stuck) -> Refusal:
        if isinstance(stuck.fault, Conflict):
            return self._conflict(stuck.fault)
        if wants_another_torch(stuck):
            return explain_clash(self._workspace, self._request, self._judge, stuck)
        anywhere = self._trial(lambda _: True, cuda=_ANY_DRIVER, glibc=_ANY_GLIBC)
        if anywhere is None:
            return explain_clash(self._workspace, self._request, self._judge, stuck)
        if newer_glibc := self._trial(lambda _: False, glibc=_ANY_GLIBC):
            found = self._glibc(newer_glibc.packages)
            return found or explain_clash(self._workspace, self._request, self._judge, stuck)
        if not self._target.gpus:
            return self._needs_gpu(anywhere.packages)
        taken = self._least_exempt() or anywhere
        return self._unfit(taken.packages) or explain_clash(
            self._workspace, self._request, self._judge, stuck
        )

    def _trial(self, exempt: Exemption, **changes: Release) -> Solution | None:
        if "cuda" in changes:
            changes["driver"] = None  # type: ignore[assignment]
        target = replace(self._target, **changes)  # type: ignore[arg-type]
        judge = Judge(target, self._judge.policy, self._judge.measurer)
        return try_search(self._workspace, self._request, judge, exempt)

    def _solves_with(self, **flags: bool) -> Solution | None:
        judge = Judge(self._target, replace(self._judge.policy, **flags), self._judge.measurer)
        return try_search(self._workspace, self._request, judge)

    def _least_exempt(self) -> Solution | None:
        """A solution with the fewest unfit packages, so that only the true ones are blamed."""
        for changes in ({}, {"cuda": _ANY_DRIVER}):
            for exempt in (all_but_cpu_builds, lambda _: True):
                if taken := self._trial(exempt, **changes):
                    return self._narrowed(taken, exempt, changes)
        return None

    def _narrowed(
        self, taken: Solution, exempt: Exemption, changes: dict[str, Release]
    ) -> Solution:
        enforced: set[str] = set()
        tried: set[str] = set()
        for _ in range(_MAX_NARROWING):
            groups = (_group(result.package) for result in self._refused(taken.packages))
            if (group := next((g for g in groups if g not in tried), None)) is None:
                break
            tried.add(group)
            stricter = {*enforced, group}
            narrower = self._trial(
                lambda p, stricter=stricter: exempt(p) and _group(p) not in stricter,  # type: ignore[misc]
                **changes,
            )
            if narrower:
                taken, enforced = narrower, stricter
        return taken

    def _refused(self, packages: Sequence[Package]) -> list[Result]:
        """torch first, then what the spec names. Nothing is downloaded for a lost cause."""
        judge = self._judge
        named = {pins.project_of(spec) for spec in pins.specs_of(self._request)}
        unfit = [p for p in packages if judge.screen(p)]
        context = [p for p in packages if p in unfit or not judge.needs_measuring(p)]
        refused = judge_environment(judge, context if unfit else packages).refused
        return sorted(
            refused,
            key=lambda result: (
                # The solver falls back on a CPU build when something else rules out the others.
                is_stated_cpu_build(result.package),
                role_of(result.package.name) is not Role.FRAMEWORK,
                project_name(result.package.name) not in named,
                kernel_holder(result.package) is None,
            ),
        )

    def _unfit(self, taken: Sequence[Package]) -> Refusal | None:
        refused = self._refused(taken)
        if not refused:
            return self._too_new_for_driver(taken)
        culprit = refused[0].package
        named = {pins.project_of(spec) for spec in pins.specs_of(self._request)}
        shown = [
            r
            for r in refused
            if r.package == culprit
            or (project_name(r.package.name) in named and not is_stated_cpu_build(r.package))
        ]
        lines = [self._headline(culprit, taken)]
        lines += dict.fromkeys(
            f"  {r.package} on {r.gpu.name}: {r.reason} [{r.verdict}, {r.evidence}]" for r in shown
        )
        is_cpu = culprit.manager == "conda" and is_stated_cpu_build(culprit)
        if is_cpu and (demander := self._demander(culprit, taken)):
            lines.append(f"  {demander} asks for that build.")
            lines += why_no_cuda_build(demander.name, self._channels, self._judge)
        elif is_cpu:
            lines += why_no_cuda_build(culprit.name, self._channels, self._judge)
        hints = [*self._nearest(culprit, taken), *self._flag_hints(refused[0])]
        return Refusal("\n".join(lines), *(hints or ["No version in these sources runs there."]))

    def _headline(self, culprit: Package, taken: Sequence[Package]) -> str:
        specs = {pins.project_of(spec): spec for spec in reversed(pins.specs_of(self._request))}
        demander = self._demander(culprit, taken)
        chain = [specs[name] for name in dependents(demander or culprit, taken) if name in specs]
        spec = next(filter(pins.is_pinned, chain), chain[0] if chain else None)
        where = describe_target(self._target)
        if spec is None:
            return f"{culprit.name} has no build that runs on {where}."
        asked = f"`{spec.text}`" + (f" ({spec.origin})" if spec.origin.line else "")
        if pins.project_of(spec) == project_name(culprit.name):
            return f"{asked} has no build that runs on {where}."
        return f"{asked} needs a {culprit.name} that does not run on {where}."

    def _demander(self, culprit: Package, taken: Sequence[Package]) -> Package | None:
        """The package that takes only unfit builds of the culprit, where the spec allows others."""
        channels, name = self._channels, culprit.name

        def allows_fit(spec: str) -> bool:
            builds = channels.matching(spec)
            return any(not known_fault(b, self._judge.screen, channels.builds) for b in builds)

        own = [spec.text for spec in self._request.conda if spec.name == name]
        if culprit.manager != "conda" or not all(map(allows_fit, own or [name])):
            return None
        others = (p for p in taken if p.manager == "conda" and _group(p) != _group(culprit))
        demands = (
            (p, text) for p in others for text in p.depends if requirement_name(text) == name
        )
        return next((package for package, text in demands if not allows_fit(text)), None)

    def _nearest(self, culprit: Package, taken: Sequence[Package]) -> Iterator[str]:
        found = ways_out(self._workspace, self._request, self._judge, culprit, taken)
        if found:
            yield f"Nearest versions that run: {' or '.join(map(str, found))}."

    def _flag_hints(self, result: Result) -> Iterator[str]:
        policy, culprit = self._judge.policy, result.package
        if result.verdict is Verdict.JIT and self._solves_with(allow_jit=True):
            yield "--allow-jit takes it as it is: slow to start, and without tuned kernels."
        if policy.strict_driver and self._solves_with(strict_driver=False):
            yield "Without --strict-driver it runs, by CUDA's minor-version compatibility."
        if needs := re.search(r"needs (driver \S+ or newer)", result.reason):
            yield f"If the machine has or can get {needs[1]}, say so with --driver."
        if is_stated_cpu_build(culprit) or result.reason == CPU_BUILD.reason:
            yield from self._driver_hint()
            yield "If you mean to run without a GPU, pass --cpu."
        if culprit.name == "torch" and not self._workspace.sources.torch_index:
            version = version_key(culprit.version)
            series = Release(version.major, version.minor)
            if variant := likely_variant(self._target, series):
                yield f"--torch-index should allow torch {series}, from PyTorch's {variant} index."

    def _too_new_for_driver(self, taken: Sequence[Package]) -> Refusal | None:
        for conflict in judge_environment(self._judge, taken).conflicts:
            return self._conflict(conflict, taken)
        for package, needed in _virtual_floors(taken, "__cuda"):
            if self._target.cuda and needed > self._target.cuda:
                return Refusal(
                    f"{self._headline(package, taken)}\n  {package} needs CUDA {needed}, "
                    f"which means driver {first_driver(needed)} or newer.",
                    *self._nearest(package, taken),
                    "If the machine has a newer driver, say so with --driver.",
                )
        return None

    def _conflict(self, conflict: Conflict, taken: Sequence[Package] = ()) -> Refusal:
        hints = []
        if taken or ((trial := self._trial(lambda _: False)) and (taken := trial.packages)):
            for package in filter(None, (conflict.other, conflict.package)):
                hints += list(self._nearest(package, taken))
        if conflict.other and conflict.other.manager != conflict.package.manager:
            hints.append("Take both from conda, or both from pip.")
        return Refusal(
            f"These packages would install, but not work together:\n  {conflict.reason}.",
            *dict.fromkeys(hints or ["Loosen the pin on one of the two."]),
        )

    def _glibc(self, taken: Sequence[Package]) -> Refusal | None:
        wheels = ((p, self._target.platform.wheel_glibc(p.filename)) for p in taken)
        floors = [*_virtual_floors(taken, "__glibc"), *((p, g) for p, g in wheels if g)]
        too_new = {package: needed for package, needed in floors if needed > self._target.glibc}
        if not too_new:
            return None
        pinned = {pins.project_of(s) for s in pins.specs_of(self._request) if pins.is_pinned(s)}
        culprit = min(too_new, key=lambda package: project_name(package.name) not in pinned)
        return Refusal(
            f"{culprit} needs glibc {too_new[culprit]}, and the target has {self._target.glibc}.",
            *self._nearest(culprit, taken),
            "If the target's glibc is newer (`ldd --version` shows it), say so with --glibc.",
        )

    def _needs_gpu(self, taken: Sequence[Package]) -> Refusal:
        names = [package.name for package, _ in _virtual_floors(taken, "__cuda")]
        return NeedsGpu(
            f"{', '.join(dict.fromkeys(names)) or 'The spec'} cannot be had without a GPU.",
            "Name the GPU with --gpu, or ask for CPU builds in the spec.",
        )


def _group(package: Package) -> str:
    role = role_of(package.name)
    is_one_of_many = role in (
        Role.FRAMEWORK,
        Role.CORE_LIBRARY,
        Role.TOOLKIT_LIBRARY,
        Role.TOOLKIT_TOOL,
    )
    return role if is_one_of_many else package.name


def _virtual_floors(packages: Sequence[Package], name: str) -> Iterator[tuple[Package, Release]]:
    for package in packages:
        for text in package.depends:
            if requirement_name(text) == name:
                floor = re.search(r">=\s*(\d+(?:\.\d+)?)", text)
                yield package, Release.parse(floor[1] if floor else "0")
