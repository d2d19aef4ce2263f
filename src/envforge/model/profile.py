"""What a package's name and metadata say about its GPU code, with nothing downloaded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import translate
from functools import cache, lru_cache

from envforge.data import load_facts
from envforge.model.package import Package, normalize, requirement_name
from envforge.model.target import Release
from envforge.model.toolkits import Toolkit


class Role(StrEnum):
    """data/packages.toml explains each."""

    TORCH = "torch"
    CORE_LIBRARY = "core-library"
    GPU_PROGRAM = "gpu-program"
    RUNTIME_COMPILED = "runtime-compiled"
    OPTIONAL = "optional"
    TOOLKIT_TOOL = "toolkit-tool"
    TOOLKIT_LIBRARY = "toolkit-library"
    OTHER = "other"


@dataclass(frozen=True, kw_only=True)
class Profile:
    role: Role
    uses_cuda: bool
    toolkit: Toolkit | None
    needs_torch: bool  # compiled, and depends on torch
    tagged_cpu: bool
    torch: Release | None  # the torch series that it was built against


_CUDA_DEPENDENCY = re.compile(
    r"-cuda$|cudatoolkit|cuda-(?!pathfinder)|pytorch-cuda|(lib)?cudnn|nccl$"
    r"|libcu(blas|fft|rand|solver|sparse)|nvidia-(?!ml-py)"
)
_TOOLKIT_DEPENDENCIES = ("cuda-version", "cudatoolkit", "pytorch-cuda", "cuda-toolkit")
# cuda126, cuda_130, cuda12.1, cu121, and the major alone: cu12, cuda12x, cuda-12
_TOOLKIT_TAG = re.compile(r"(?<![a-z])cu(?:da)?[_-]?(1\d|9)(?:\.?(\d)(?!\d))?(?![\d])")
_TORCH_TAG = re.compile(r"(?<![a-z])pt(\d)(\d+)|torch_?(\d)\.(\d+)")
_LOWER_BOUND = re.compile(r"(?<![<!\d.])(?:>=|==|=|\s)\s*(\d+)(?:\.(\d+))?")


@cache
def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return _matcher(tuple(patterns)).match(name) is not None


@cache
def is_listed(name: str, list_name: str) -> bool:
    return matches(normalize(name), load_facts("packages")["names"][list_name])


@cache
def role_of(name: str) -> Role:
    roles = load_facts("packages")["roles"]
    return next((Role(role) for role in roles if matches(normalize(name), roles[role])), Role.OTHER)


def is_gpu_user(name: str) -> bool:
    roles = (Role.TORCH, Role.CORE_LIBRARY, Role.GPU_PROGRAM, Role.RUNTIME_COMPILED)
    return role_of(name) in roles or is_listed(name, "asks_for_gpu")


def is_cuda_dependency(name: str) -> bool:
    return _CUDA_DEPENDENCY.match(name) is not None


def kernel_holder(package: Package) -> str | None:
    """The dependency that holds this package's kernels, if it has none itself."""
    holder: str | None = load_facts("packages")["kernels_in"].get(package.name)
    if holder and any(name.startswith(holder) for name in package.dependency_names):
        return holder
    return None


@lru_cache(maxsize=16384)
def profile_of(package: Package) -> Profile:
    role = role_of(package.name)
    is_compiled = package.platform != "noarch"
    tag = package.build if package.manager == "conda" else package.version.partition("+")[2]
    toolkit = _toolkit(package, tag)
    uses_cuda = (
        toolkit is not None
        or role is Role.CORE_LIBRARY
        or "cuda" in tag
        or is_listed(package.name, "part_of_toolkit")
        or any(map(is_cuda_dependency, package.dependency_names))
    )
    needs_torch = role is not Role.TORCH and any(
        role_of(name) is Role.TORCH or name == "pytorch-gpu" for name in package.dependency_names
    )
    return Profile(
        role=role,
        uses_cuda=uses_cuda and (is_compiled or is_listed(package.name, "versioned_as_toolkit")),
        toolkit=toolkit,
        needs_torch=needs_torch and is_compiled,
        tagged_cpu=re.search(r"(?<![a-z])(cpu|rocm|xpu)", tag) is not None,
        torch=None if role is Role.TORCH else _torch_series(package, tag),
    )


def _toolkit(package: Package, tag: str) -> Toolkit | None:
    if is_listed(package.name, "versioned_as_toolkit"):
        numbers = re.match(r"\d+(\.\d+)?", package.version)
        return Toolkit.parse(numbers[0]) if numbers else None
    if is_listed(package.name, "major_as_toolkit") and (
        major := re.match(r"1\d\b", package.version)
    ):
        return Toolkit(int(major[0]))
    tagged = _tagged_toolkit(tag) or _tagged_toolkit(normalize(package.name))
    if tagged and tagged.minor is not None:
        return tagged
    required = package.required
    for text in required:
        name = requirement_name(text)
        if name in _TOOLKIT_DEPENDENCIES and (bound := _LOWER_BOUND.search(text, len(name))):
            # Repackaged vendor libraries ask for ">=12.0" whichever 12.x built them.
            is_vague = bound[2] is None or (bound[2] == "0" and _is_vendor_built(package, text))
            return Toolkit(int(bound[1]), None if is_vague else int(bound[2]))
    if tagged or package.manager == "conda":
        return tagged
    majors = {t.major for text in required if (t := _tagged_toolkit(requirement_name(text)))}
    return Toolkit(majors.pop()) if len(majors) == 1 else None


def _is_vendor_built(package: Package, dependency: str) -> bool:
    pins_minor = re.search(r"<\d+\.1\b|\.0\.\*", dependency)
    return not pins_minor and role_of(package.name) in (Role.CORE_LIBRARY, Role.OPTIONAL)


def _tagged_toolkit(text: str) -> Toolkit | None:
    match = _TOOLKIT_TAG.search(text)
    return Toolkit(int(match[1]), int(match[2]) if match[2] else None) if match else None


def _torch_series(package: Package, tag: str) -> Release | None:
    if match := _TORCH_TAG.search(tag):
        return Release(*(int(number) for number in match.groups() if number))
    for text in package.depends:
        name = requirement_name(text)
        if role_of(name) is not Role.TORCH and name != "pytorch-gpu":
            continue
        versions = text[len(name) :].partition(";")[0].strip(" ()")
        if pinned := re.match(r"(?:==?|~=(?=\s*\d+\.\d+\.))?\s*(\d+)\.(\d+)", versions):
            return Release(int(pinned[1]), int(pinned[2]))
        low = re.search(r">=\s*(\d+)\.(\d+)", versions)
        high = re.search(r"<\s*(\d+)\.(\d+)", versions)
        if low and high and low[1] == high[1] and int(high[2]) - int(low[2]) <= 1:
            return Release(int(low[1]), int(low[2]))
    return None


@cache
def project_name(name: str) -> str:
    """One name for a project in both ecosystems: PyPI's."""
    renamed = load_facts("packages")["conda_names"]
    wanted = normalize(name)
    return next((pypi for pypi in renamed if normalize(renamed[pypi]) == wanted), wanted)


def conda_name(project: str) -> str:
    return str(load_facts("packages")["conda_names"].get(project, project))
