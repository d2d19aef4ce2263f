"""Verdicts on one build: finding the evidence, applying the rules, and the policy on `jit`."""

from envforge.matrix import verdict as rules
from envforge.matrix.extensions import loaded_variant, toolkit_of
from envforge.matrix.measurement import Measurement
from envforge.matrix.measurer import Measurer
from envforge.matrix.report import Evidence, Result
from envforge.matrix.verdict import Driver, GpuCode, Ruling, Verdict
from envforge.model.package import Package
from envforge.model.policy import Policy
from envforge.model.profile import kernel_holder, profile_of
from envforge.model.roles import Role, listed
from envforge.model.target import Gpu, Target
from envforge.model.toolkits import Toolkit

_NEEDS_GPU_CODE = (Role.FRAMEWORK, Role.GPU_PROGRAM, Role.RUNTIME_COMPILED)
_TOOLKIT_PARTS = (Role.TOOLKIT_TOOL, Role.TOOLKIT_LIBRARY)
_BEST_FIRST = (Verdict.NATIVE, Verdict.JIT, Verdict.UNKNOWN, Verdict.FAILS)
CPU_BUILD = Ruling(Verdict.FAILS, "a CPU build, with no CUDA code")


def is_stated_cpu_build(package: Package) -> bool:
    """A build of a GPU package whose metadata alone shows that it has no CUDA code."""
    profile = profile_of(package)
    if profile.role not in _NEEDS_GPU_CODE:
        return False
    if package.manager == "pip":
        return profile.tagged_cpu
    return profile.tagged_cpu or (not profile.uses_cuda and bool(package.depends))


class Judge:
    def __init__(self, target: Target, policy: Policy, measurer: Measurer) -> None:
        self.target = target
        self.policy = policy
        self.measurer = measurer
        self.matrix = measurer.matrix
        self._driver = Driver(target.cuda or Toolkit(0).oldest, target.driver, policy.strict_driver)

    def screen(self, package: Package) -> str | None:
        """Why a build is unfit, if that is known with nothing downloaded."""
        if not self.target.gpus or profile_of(package).role is Role.OPTIONAL:
            return None
        measured, evidence = self.evidence(package, any_sibling=True)
        results = self.results(package, measured, evidence)
        if refused := next((result for result in results if result.refused), None):
            return refused.reason
        toolkit = profile_of(package).toolkit
        if not measured and toolkit and self._refuses_jit(package, None):
            needs_kernels = profile_of(package).role in (Role.FRAMEWORK, Role.GPU_PROGRAM)
            for gpu in self.target.gpus:
                if needs_kernels and rules.predates(toolkit, gpu.capability):
                    return f"built for CUDA {toolkit}, which predates {gpu.capability.arch}"
        return None

    def evidence(
        self, package: Package, *, any_sibling: bool = False
    ) -> tuple[Measurement | None, Evidence]:
        """Cached siblings pass a build only as a last resort: a lock must not vary by cache."""
        if found := self.matrix.find(package):
            return found, Evidence.MEASURED
        any_sibling = any_sibling or self.measurer.failure(package) is not None
        siblings = self.matrix.siblings(package, bundled_only=not any_sibling)
        return (siblings[0], Evidence.INFERRED) if siblings else (None, Evidence.NONE)

    def needs_measuring(self, package: Package, runtime: Toolkit | None = None) -> bool:
        profile = profile_of(package)
        if package.platform == "noarch" or profile.role in _TOOLKIT_PARTS:
            return False
        if kernel_holder(package) or self.evidence(package)[0]:
            return False
        if not self.target.gpus:
            return profile.needs_framework or profile.built_against is not None
        if profile.role is Role.RUNTIME_COMPILED:
            return profile.needs_framework and profile.uses_cuda
        results = self.results(package, None, Evidence.NONE, runtime)
        if results and all(r.verdict in (Verdict.NATIVE, Verdict.FAILS) for r in results):
            return False
        return package.is_wheel or profile.uses_cuda or profile.needs_framework or bool(results)

    def results(
        self,
        package: Package,
        measured: Measurement | None,
        evidence: Evidence,
        runtime: Toolkit | None = None,
    ) -> list[Result]:
        """One for each GPU that there is something to say about. `runtime`: the lock's CUDA."""
        results = []
        for gpu in self.target.gpus:
            if ruling := self._rule(package, measured, gpu, runtime):
                verdict, reason = ruling
                is_jit_refused = verdict is Verdict.JIT and self._refuses_jit(package, measured)
                by_rule = Evidence.NONE if verdict is Verdict.UNKNOWN else Evidence.INFERRED
                is_read = measured and profile_of(package).role is not Role.RUNTIME_COMPILED
                results.append(
                    Result(
                        package=package,
                        gpu=gpu,
                        verdict=verdict,
                        evidence=evidence if is_read else by_rule,
                        reason=reason,
                        refused=verdict is Verdict.FAILS or is_jit_refused,
                    )
                )
        return results

    def _refuses_jit(self, package: Package, measured: Measurement | None) -> bool:
        profile = profile_of(package)
        if self.policy.allow_jit or profile.role is Role.RUNTIME_COMPILED:
            return False
        links_torch = measured.framework if measured else profile.needs_framework
        return (
            bool(links_torch)
            or profile.role in (Role.FRAMEWORK, Role.CORE_LIBRARY)
            or (profile.needs_framework and profile.role is Role.GPU_PROGRAM)
        )

    def _rule(
        self, package: Package, measured: Measurement | None, gpu: Gpu, runtime: Toolkit | None
    ) -> Ruling | None:
        profile, capability, driver = profile_of(package), gpu.capability, self._driver
        role, toolkit = profile.role, toolkit_of(package, measured)
        if is_stated_cpu_build(package) and not (measured and measured.has_kernels):
            return CPU_BUILD
        # What is loaded at run time is the lock's CUDA, where that is of the same major.
        loaded = runtime if runtime and (not toolkit or toolkit.major == runtime.major) else toolkit
        if (role is Role.RUNTIME_COMPILED and profile.uses_cuda) or (
            measured and measured.writes_ptx
        ):
            return rules.rule_on_runtime_ptx(loaded, capability, driver)
        if measured and measured.by_toolkit:
            return self._rule_on_variants(package, measured, gpu, runtime)
        if measured and measured.has_kernels:
            code = GpuCode(
                sass=measured.sass,
                ptx=measured.ptx,
                partial_sass=measured.partial_sass,
                toolkit=toolkit,
            )
            least = None if toolkit else rules.least_major(measured.sass)
            return rules.driver_fault(least, driver) or rules.rule(code, capability, driver)
        if measured and role in (Role.FRAMEWORK, Role.GPU_PROGRAM) and not kernel_holder(package):
            return CPU_BUILD
        if measured:
            return rules.driver_fault(toolkit, driver)
        if role is Role.TOOLKIT_LIBRARY or package.name in listed().follows_toolkit:
            own = toolkit if toolkit and toolkit.minor is not None else loaded
            return rules.rule_by_toolkit(own, capability, driver)
        if fault := rules.gpu_fault(toolkit, capability) or rules.driver_fault(toolkit, driver):
            return fault
        if role in (Role.TOOLKIT_TOOL, Role.RUNTIME_COMPILED) or kernel_holder(package):
            return None
        if profile.uses_cuda or profile.needs_framework or role in _NEEDS_GPU_CODE:
            return Ruling(Verdict.UNKNOWN, self._why_unmeasured(package))
        return None

    def _rule_on_variants(
        self, package: Package, measured: Measurement, gpu: Gpu, runtime: Toolkit | None
    ) -> Ruling | None:
        """With no CUDA to go by, the best of its libraries counts: a solve may still choose it."""
        variants = {Toolkit.parse(v.cuda or ""): v for v in measured.variants()}
        if runtime is None:
            rulings = filter(None, (self._rule(package, v, gpu, None) for v in variants.values()))
            return min(rulings, key=lambda ruling: _BEST_FIRST.index(ruling.verdict))
        if loaded := loaded_variant(package, variants, runtime):
            return self._rule(package, variants[loaded], gpu, runtime)
        present = ", ".join(measured.by_toolkit)
        return Ruling(
            Verdict.UNKNOWN, f"it has libraries for CUDA {present}, but none for {runtime}"
        )

    def _why_unmeasured(self, package: Package) -> str:
        if package.manager == "pip" and package.url and not package.is_wheel:
            return "it is built from source when it is installed"
        return f"not measured: {self.measurer.failure(package) or 'it is not in the matrix'}"
