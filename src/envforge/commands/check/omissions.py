"""What a lock leaves out, so that builds which are sound in themselves may still not run."""

from collections.abc import Iterable, Iterator, Sequence

from envforge.commands.check.environments import Environment
from envforge.commands.matrix_show import family_of
from envforge.lock.listing import Listing
from envforge.matrix.judge import Judge
from envforge.matrix.report import Result
from envforge.matrix.verdict import Verdict
from envforge.model.package import Package, version_key
from envforge.model.profile import profile_of
from envforge.model.roles import Role, listed, role_of

_FIRST_TORCH_WITHOUT_ITS_LIBRARIES = version_key("1.13")


def unsupplied(
    judge: Judge, environment: Environment, results: Sequence[Result]
) -> Iterator[tuple[Package, str]]:
    """Each package that passes on the strength of something that the lock does not supply."""
    listing, packages = environment.listing, environment.builds.packages
    passed = dict.fromkeys(r.package for r in results if r.verdict in (Verdict.NATIVE, Verdict.JIT))
    for package in passed:
        if _installs_nothing_else(listing) and (missing := _missing_libraries(package, packages)):
            yield (
                package,
                f"it loads {missing} from nvidia-* wheels that the lock lacks, so it imports only "
                "where the machine supplies them; lock again on Linux",
            )
        if not listing.is_closed and _may_get_newer_nvrtc(judge, package, packages):
            yield (
                package,
                "it writes PTX at run time, and conda may give it an NVRTC that is newer than the "
                "driver; pin cuda-version",
            )


def cpu_builds(packages: Iterable[Package]) -> Iterator[str]:
    """Of frameworks and torch extensions that have no role. They may be on the CPU by design."""
    for package in packages:
        profile = profile_of(package)
        could_use_gpu = profile.needs_framework or package.name in listed().asks_for_gpu
        if profile.role is Role.OTHER and profile.tagged_cpu and could_use_gpu:
            yield f"{package} is a CPU build, and will not use the GPU."


def _installs_nothing_else(listing: Listing) -> bool:
    """pip adds what a requirements file leaves out, unless the file has hashes."""
    specs = listing.request.pip
    return listing.is_closed and (not specs or any(spec.hashes for spec in specs))


def _missing_libraries(torch: Package, packages: Sequence[Package]) -> str:
    """Lockers that read one wheel's metadata for all platforms have dropped these."""
    if role_of(torch.name) is not Role.FRAMEWORK or torch.source != "pypi":
        return ""
    if version_key(torch.version) < _FIRST_TORCH_WITHOUT_ITS_LIBRARIES:
        return ""
    present = {family_of(package.name) for package in packages}
    return " and ".join(name for name in ("cuBLAS", "cuDNN") if name.lower() not in present)


def _may_get_newer_nvrtc(judge: Judge, package: Package, packages: Sequence[Package]) -> bool:
    profile, driver = profile_of(package), judge.target.cuda
    if package.manager != "conda" or profile.role is not Role.RUNTIME_COMPILED:
        return False
    is_pinned = any(
        other.manager == "conda"
        and other.name in listed().versioned_as_toolkit
        and "." in other.version
        for other in packages
    )
    return not is_pinned and not (
        profile.toolkit and driver and profile.toolkit.major < driver.major
    )
