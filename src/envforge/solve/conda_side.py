"""The conda half of a solve: unfit builds excluded, measured and solved again until it stands."""

from collections.abc import Sequence
from functools import cache

from envforge.engines.conda import CondaChannels, Patch
from envforge.engines.failures import VersionConflict
from envforge.matrix.pairs import has_known_pairs, needs_of
from envforge.model.package import Package, normalize
from envforge.model.request import Request
from envforge.model.roles import Role, conda_name, role_of
from envforge.solve import pins
from envforge.solve.branch import MAX_ROUNDS, MAX_ROUNDS_UNPRESUMING, Branch, gave_up
from envforge.solve.gate import Gate
from envforge.solve.mpi import is_without_mpi


class CondaSide:
    def __init__(
        self,
        channels: CondaChannels,
        request: Request,
        gate: Gate,
        preferred: Sequence[Package] = (),
    ) -> None:
        self._preferred = [package for package in preferred if package.manager == "conda"]
        self._channels = channels
        self._request = request
        self._gate = gate
        self._needs_patch = cache(self._patch_for_needs)

    def allowed_builds(self, name: str) -> list[Package]:
        """The builds that the spec's own pins and the target leave open."""
        builds = self._channels.builds(name)
        for spec in (*self._request.conda, *self._request.conda_constraints):
            if spec.name == name:
                matching = set(self._channels.matching(spec.text))
                builds = [build for build in builds if build in matching]
        return [build for build in builds if not self._gate.reason(build)]

    def solve(self, branch: Branch) -> list[Package]:
        excluded = frozenset(package for package in branch.excluded if package.manager == "conda")
        request = self._request
        specs = [spec.text for spec in request.conda] + sorted(branch.conda | branch.toolchain)
        specs += ["python", "pip"] if request.pip else []
        limits = [spec.text for spec in request.conda_constraints]
        limits += sorted(branch.conda_limits | branch.toolchain_limits)
        self._channels.load_specs(specs)
        for spec in request.conda:
            if pins.is_pinned(spec) and not self._channels.matching(spec.text):
                detail = f"No candidates were found for {spec.text}."
                raise VersionConflict("conda", detail, frozenset([normalize(spec.name)]))
        for _ in range(MAX_ROUNDS if self._gate.presume else MAX_ROUNDS_UNPRESUMING):
            target = self._gate.judge.target
            patches, unfit = self._screen(excluded)
            packages = self._channels.solve(
                specs, limits, target, patches=patches, excluded=unfit, preferred=self._preferred
            )
            if self._gate.admits(packages, self._channels.builds):
                return packages
        raise gave_up("conda")

    def _screen(self, excluded: frozenset[Package]) -> tuple[dict[Package, Patch], set[Package]]:
        patches, unfit = {}, {*excluded, *self._serial_builds()}
        for name in self._channels.loaded_names():
            role = role_of(name)
            # "lib*-dev" is most often no part of the toolkit, and the others follow cuda-version.
            is_screened = role not in (Role.OTHER, Role.TOOLKIT_TOOL) or name == "cuda-version"
            if not (is_screened or name in self._gate.watched["conda"] or has_known_pairs(name)):
                continue
            for build in self._channels.builds(name):
                if self._gate.reason(build):
                    unfit.add(build)
                elif (patch := self._needs_patch(build)) != Patch():
                    patches[build] = patch
        return patches, unfit

    def _serial_builds(self) -> set[Package]:
        """With --mpi, a named package that has a fit build for that MPI must not come without."""
        serial: set[Package] = set()
        for spec in self._request.conda if self._request.mpi else ():
            builds = self.allowed_builds(spec.name)
            if any(self._request.mpi in build.dependency_names for build in builds):
                serial.update(build for build in builds if is_without_mpi(build.build))
        return serial

    def _patch_for_needs(self, build: Package) -> Patch:
        needs = [need for need in needs_of(build, self._gate.judge.target.cuda) if not need.soft]
        specs = {need: f"{conda_name(need.other)} {need.versions}" for need in needs}
        return Patch(
            depends=tuple(spec for need, spec in specs.items() if need.install),
            constrains=tuple(spec for need, spec in specs.items() if not need.install),
        )
