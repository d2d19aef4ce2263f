"""Whether a compiled extension fits a torch: version, CUDA major and C++ ABI. No I/O."""

import re
from collections.abc import Iterable
from functools import partial

from envforge.compat.environment import FrameworkBuild
from envforge.data import load_facts
from envforge.matrix.measurement import Measurement
from envforge.matrix.pairs import Conflict, ConflictKind, Need
from envforge.model.package import Package, version_key
from envforge.model.profile import profile_of
from envforge.model.release import Release
from envforge.model.roles import listed
from envforge.model.toolkits import Toolkit

TorchBuild = FrameworkBuild  # TRANSITIONAL


def toolkit_of(package: Package, measured: Measurement | None) -> Toolkit | None:
    stated = profile_of(package).toolkit
    found = Toolkit.parse(measured.cuda) if measured and measured.cuda else None
    if found and stated and found.major == stated.major and found.minor is None:
        return stated
    return found or stated


def loaded_variant(package: Package, shipped: Iterable[Toolkit], torch: Toolkit) -> Toolkit | None:
    """Which of its libraries, one for each CUDA release, a package loads beside this torch."""
    near = sorted(toolkit for toolkit in shipped if toolkit.major == torch.major)
    if torch in near:
        return torch
    since = load_facts("packages")["takes_nearest_cuda_from"].get(package.name)
    if not (near and since and torch.minor is not None) or version_key(
        package.version
    ) < version_key(since):
        return None
    return max((toolkit for toolkit in near if toolkit < torch), default=near[0])


def is_extension(package: Package, measured: Measurement | None) -> bool:
    """A wheel that merely imports torch may pin it too, so its libraries outrank its metadata."""
    if measured and measured.framework:
        return True
    is_bound = package.platform != "noarch" and profile_of(package).built_against is not None
    return is_bound and (not measured or "+" in package.version)


def built_against(package: Package, measured: Measurement | None) -> Release | None:
    if measured and measured.built_against:
        return Release.parse(measured.built_against)
    return profile_of(package).built_against


def misfit(package: Package, measured: Measurement | None, torch: TorchBuild) -> Conflict | None:
    if not is_extension(package, measured):
        return None
    conflict = partial(Conflict, package, torch.package)
    extension, host = f"{package.name} {package.version}", str(torch.package)
    series = built_against(package, measured)
    takes_later = measured is not None and measured.stable_abi
    if series and (series > torch.series if takes_later else series != torch.series):
        reason = f"{extension} was built against torch {series}, and cannot load into {host}"
        return conflict(reason, Need("torch", f"=={series}.*", reason), ConflictKind.TORCH_VERSION)

    if (release := _pin_in_extra(package)) and release != version_key(
        torch.package.version
    ).base_version:
        reason = f"{extension} was built against torch {release}, not {host}"
        return conflict(reason, Need("torch", f"=={release}", reason), ConflictKind.TORCH_VERSION)

    toolkit = None if package.name in listed().own_cuda_runtime else toolkit_of(package, measured)
    abi = measured.cxx11_abi if measured else None
    if toolkit and torch.is_cpu:
        reason = f"{extension} was built for CUDA {toolkit}, but {host} is a CPU build"
        return conflict(reason, kind=ConflictKind.TORCH_CUDA)
    if toolkit and torch.toolkit and _cuda_differs(package, toolkit, torch.toolkit):
        reason = f"{extension} was built for CUDA {toolkit}, but {host} for CUDA {torch.toolkit}"
        return conflict(reason, kind=ConflictKind.TORCH_CUDA)
    if None not in (abi, torch.cxx11_abi) and abi != torch.cxx11_abi:
        reason = (
            f"{extension} and {host} use different C++ ABIs (_GLIBCXX_USE_CXX11_ABI="
            f"{int(bool(abi))} and {int(not abi)}), so importing it fails on an undefined symbol"
        )
        return conflict(reason, kind=ConflictKind.TORCH_ABI)
    return None


def _pin_in_extra(package: Package) -> str | None:
    """DeePMD-kit names its torch only in an extra, which no solver holds it to."""
    pins = (
        re.match(r"torch *== *(\d+\.\d+\.\d+)[.*]* *;.*extra", text) for text in package.depends
    )
    return next((pin[1] for pin in pins if pin), None)


def missing_torch(package: Package, measured: Measurement | None) -> list[Conflict]:
    """PyG's wheels do not declare the torch that they link to."""
    series = built_against(package, measured)
    if not (series and is_extension(package, measured)) or profile_of(package).needs_framework:
        return []
    reason = f"{package.name} {package.version} needs torch {series}, which it does not declare"
    need = Need("torch", f"=={series}.*", reason, install=True)
    return [Conflict(package, None, reason, need, ConflictKind.MISSING_TORCH)]


def _cuda_differs(package: Package, built_for: Toolkit, torch: Toolkit) -> bool:
    until = load_facts("packages")["checks_cuda_minor_before"].get(package.name)
    checks_minor = package.is_wheel and until and version_key(package.version) < version_key(until)
    if checks_minor and None not in (built_for.minor, torch.minor):
        return built_for != torch
    return built_for.major != torch.major


def doubt(package: Package, measured: Measurement | None, torch: TorchBuild) -> str | None:
    """Why an extension that shows no misfit still cannot be vouched for."""
    if not (measured and measured.framework) or measured.stable_abi:
        return None
    if built_against(package, measured) is None:
        return f"it does not say which torch it was built against, and {torch.package} may differ"
    if measured.cxx11_abi is not None and torch.cxx11_abi is None:
        same_source = package.source == torch.package.source
        return None if same_source else f"the C++ ABI of {torch.package} could not be read"
    return None
