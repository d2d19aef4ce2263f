"""Every check of an installed environment."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from envforge.diagnose.doctor.builds import Builds
from envforge.diagnose.doctor.drift import check_drift
from envforge.diagnose.doctor.evidence import read_evidence
from envforge.diagnose.doctor.finding import Diagnosis, listing
from envforge.diagnose.doctor.ranks import check_ranks
from envforge.diagnose.doctor.shadowing import check_library_path, check_python_path
from envforge.diagnose.doctor.subject import Subject
from envforge.diagnose.doctor.system_libraries import check_libstdcxx, check_platform
from envforge.diagnose.doctor.toolchain import check_toolchain
from envforge.matrix.installed import Prefix, read_prefix
from envforge.model.framework import TORCH
from envforge.model.policy import Policy
from envforge.model.target import Target


def diagnose_environment(
    path: Path,
    targets: Sequence[Target],
    variables: Mapping[str, str],
    *,
    lock: Path | None = None,
    allow_jit: bool = False,
) -> Diagnosis:
    prefix = read_prefix(path)
    drift = check_drift(prefix, lock)  # first, since a bad --lock should fail at once
    subject = Subject(prefix, variables)
    evidence = read_evidence(subject)
    diagnosis = Diagnosis(skipped=_unread(prefix))
    torch = None
    for index, target in enumerate(targets):
        builds = Builds(subject, evidence, target, Policy(allow_jit=allow_jit))
        torch = builds.frameworks.get(TORCH)
        if index == 0:
            diagnosis.findings += builds.link_findings()
        diagnosis.extend(builds.diagnosis())
        diagnosis.findings += check_platform(subject, target)
    diagnosis.findings += check_libstdcxx(subject)
    diagnosis.extend(check_library_path(subject))
    diagnosis.findings += check_python_path(subject)
    diagnosis.findings += check_ranks(subject)
    if torch:
        diagnosis.extend(check_toolchain(subject, torch))
    diagnosis.extend(drift)
    return diagnosis


def _unread(prefix: Prefix) -> list[str]:
    unread = []
    if prefix.unreadable:
        names = listing(path.name for path in prefix.unreadable)
        unread.append(f"Packages whose records are damaged: {names}.")
    if prefix.sees_base_packages:
        unread.append("The packages that this venv takes from its base Python: run doctor on that.")
    return unread
