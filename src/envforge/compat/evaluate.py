"""The one place that decides whether an environment works on a target."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from envforge.compat import gpu_code, imports, links, source_builds
from envforge.compat.builds import Judge
from envforge.compat.environment import Case, Environment, FrameworkBuild
from envforge.compat.evidence import Evidence
from envforge.compat.violations import Result, Severity, Verdict, Violation
from envforge.model.policy import Policy
from envforge.model.target import Target

Rule = Callable[[Case], Iterable[Violation]]

# The search mends the first error that it is given, so the rules that matter most come first.
RULES: tuple[Rule, ...] = (
    links.extensions_fit,
    links.frameworks_present,
    links.one_copy_each,
    imports.needs_met,
    links.glibc_suffices,
    source_builds.recipes_fit,
    gpu_code.optional_code,
    gpu_code.toolkit_limits,
    gpu_code.framework_libraries,
    gpu_code.cuda_plugins,
    gpu_code.unopened_files,
)


@dataclass(frozen=True)
class Assessment:
    results: Sequence[Result]  # a verdict for each GPU package on each GPU
    violations: Sequence[Violation]
    frameworks: Mapping[str, FrameworkBuild]  # those in the environment, by name

    @property
    def refused(self) -> list[Result]:
        return [result for result in self.results if result.refused]

    @property
    def unknown(self) -> list[Result]:
        return [result for result in self.results if result.verdict is Verdict.UNKNOWN]

    @property
    def errors(self) -> list[Violation]:
        return self.of_severity(Severity.ERROR)

    def of_severity(self, severity: Severity) -> list[Violation]:
        return [violation for violation in self.violations if violation.severity is severity]


def evaluate(
    environment: Environment, target: Target, evidence: Evidence, policy: Policy
) -> Assessment:
    """Apply every rule. It is pure: what the evidence lacks is `unknown`, and nothing is read."""
    case = Case(environment, Judge(target, policy, evidence))
    case.results = [r for package in case.packages for r in gpu_code.results_for(package, case)]
    return Assessment(
        [result for result in case.results if not gpu_code.is_optional_shortfall(result)],
        [violation for rule in RULES for violation in rule(case)],
        case.frameworks,
    )


def measure_and_evaluate(environment: Environment, judge: Judge) -> Assessment:
    """Gather the evidence that could change the answer, and then `evaluate`."""
    packages, evidence = environment.packages, judge.evidence
    evidence.gather(p for p in packages if judge.needs_measuring(p, environment.runtime(p.manager)))
    evidence.gather(links.unread_frameworks(Case(environment, judge)))
    return evaluate(environment, judge.target, evidence, judge.policy)
