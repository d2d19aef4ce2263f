"""Which builds a solve may not take, learning more with each solution that it is shown."""

from collections import Counter
from collections.abc import Callable, Sequence

from envforge.matrix.environment import judge_environment
from envforge.matrix.judge import CPU_BUILD, Judge, is_stated_cpu_build
from envforge.model.package import Manager, Package
from envforge.model.profile import kernel_holder, profile_of
from envforge.model.roles import Role, role_of
from envforge.solve.series import find_end_of_unfit_run, presumed_unfit

Exemption = Callable[[Package], bool]
Listing = Callable[[str], Sequence[Package]]


class Gate:
    """`exempt` builds pass unjudged, to find out what a refused spec would have taken."""

    def __init__(
        self, judge: Judge, *, exempt: Exemption | None = None, presume: bool = True
    ) -> None:
        self.judge = judge
        self.presume = presume
        self.has_presumed = False
        # The names whose every build is screened before a solve, for each manager.
        self.watched: dict[str, set[str]] = {"conda": set(), "pip": set()}
        self._exempt = exempt or (lambda _: False)
        self._rejected: dict[str, tuple[Package, str]] = {}
        self._rejections: Counter[str] = Counter()
        self._screened: dict[Package, tuple[int, str | None]] = {}

    def reason(self, package: Package) -> str | None:
        if self._exempt(package):
            return None
        if rejected := self._rejected.get(package.url):
            return rejected[1]
        # Screening is repeated only when the matrix has learnt something about this name.
        known = self.judge.matrix.count(package.name)
        if package not in self._screened or self._screened[package][0] != known:
            self._screened[package] = known, self._screen(package)
        return self._screened[package][1]

    def reject(self, package: Package, reason: str) -> None:
        self._rejected[package.url] = package, reason
        self.watched[package.manager].add(package.name)

    def rejected(self, manager: Manager) -> list[Package]:
        return [package for package, _ in self._rejected.values() if package.manager == manager]

    def admits(self, packages: Sequence[Package], listing: Listing) -> bool:
        """Judge a solution, cheapest evidence first. False means: solve again."""
        if not self.judge.target.gpus:
            return True
        judged = [package for package in packages if not self._exempt(package)]
        self._reject_cpu_extensions(judged, listing)
        if self._reject_known(judged):
            return False
        # torch decides its libraries' versions, so those wait until it has passed.
        torch = [package for package in judged if role_of(package.name) is Role.FRAMEWORK]
        self.judge.measurer.measure_missing(filter(self.judge.needs_measuring, torch))
        unfit = self._reject_known(torch) or self._reject_refused(judged)
        for package in unfit:
            self._rejections[package.name] += 1
            if self.presume and self._rejections[package.name] > 1:
                find_end_of_unfit_run(self.judge, package, listing(package.name))
        return not unfit

    def _screen(self, package: Package) -> str | None:
        if reason := self.judge.screen(package):
            return reason
        if self.presume and self.judge.target.gpus:
            reason = presumed_unfit(self.judge, package)
            self.has_presumed |= reason is not None
        return reason

    def _reject_known(self, packages: Sequence[Package]) -> list[Package]:
        unfit = [package for package in packages if self.reason(package)]
        for package in unfit:
            self.reject(package, self.reason(package) or "")
        return unfit

    def _reject_refused(self, packages: Sequence[Package]) -> list[Package]:
        report = judge_environment(self.judge, packages)
        # Where a neighbour is at fault, such as OpenMM's NVRTC, the search moves the neighbour.
        blameless = {c.package for c in report.conflicts if c.need and c.need.other != "torch"}
        refused = {
            result.package: result.reason
            for result in report.refused
            if not kernel_holder(result.package)
            and (result.package not in blameless or self.judge.screen(result.package))
        }
        for package, reason in refused.items():
            self.reject(package, reason)
        return list(refused)

    def _reject_cpu_extensions(self, packages: Sequence[Package], listing: Listing) -> None:
        """A torch extension that we do not know by name, but that has CUDA builds too."""
        for package in packages:
            profile = profile_of(package)
            is_candidate = profile.role is Role.OTHER and profile.needs_framework
            if package.manager == "conda" and is_candidate and profile.tagged_cpu:
                builds = listing(package.name)
                if any(profile_of(build).uses_cuda for build in builds):
                    for build in builds:
                        if profile_of(build).tagged_cpu:
                            self.reject(build, CPU_BUILD.reason)


def known_fault(
    build: Package, screen: Callable[[Package], str | None], listing: Listing
) -> str | None:
    """Why a build is unfit: itself, or every build of the package that holds its kernels."""
    if (reason := screen(build)) or not (holder := kernel_holder(build)):
        return reason
    toolkit = profile_of(build).toolkit
    reasons = [
        screen(library)
        for library in listing(holder)
        if library.version == build.version and profile_of(library).toolkit == toolkit
    ]
    return reasons[0] if reasons and all(reasons) else None


def all_but_cpu_builds(package: Package) -> bool:
    return not is_stated_cpu_build(package)
