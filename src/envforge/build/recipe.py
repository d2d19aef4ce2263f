"""How one project is built from source. docs/recipes.md describes each field."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal

from packaging.specifiers import SpecifierSet

from envforge.model.lock import digest_of
from envforge.model.package import version_key

System = Literal["pip", "cmake"]
GpuCode = Literal["required", "if-cuda-sources", "none"]

# What @NAME@ may stand for in a recipe's text. Each is a variable of the script, in lower case.
PLACEHOLDERS = (
    "PREFIX",
    "SITE_PACKAGES",
    "VERSION",
    "CXX_STANDARD",
    "CUDA_ARCHS",
    "CUDA_ROOT",
    "STAGE",
)
PLACEHOLDER = re.compile(f"@({'|'.join(PLACEHOLDERS)})@")
TRAITS = ("cuda", "cpu", "mpi", "no-mpi", "linux-64", "linux-aarch64")


def in_range(version: str, specifier: str) -> bool:
    return SpecifierSet(specifier).contains(version_key(version), prereleases=True)


@dataclass(frozen=True, kw_only=True)
class RecipeSource:
    version: str
    url: str
    sha256: str | None = None
    commit: str | None = None
    torch: str | None = None

    @property
    def locked_url(self) -> str:
        """As a lock writes it."""
        return f"git+{self.url.removeprefix('git+')}@{self.commit}" if self.commit else self.url


@dataclass(frozen=True, kw_only=True)
class Conditional:
    versions: str = ""
    when: tuple[str, ...] = ()  # of TRAITS; all must hold

    def applies(self, version: str, traits: frozenset[str]) -> bool:
        return in_range(version, self.versions) and traits.issuperset(self.when)


@dataclass(frozen=True, kw_only=True)
class Patch(Conditional):
    why: str
    file: str
    find: str
    replace: str
    count: int = 1


@dataclass(frozen=True, kw_only=True)
class Settings(Conditional):
    env: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()  # for `pip wheel` or `cmake`
    # Run in the build folder after `cmake --install`, which installs under @STAGE@.
    commands: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    aliases: tuple[str, ...] = ()
    system: System = "pip"
    needs_torch: bool = True
    torch: str = ""
    versions: str = ""  # the project's versions that the recipe is written for
    dependencies: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    cuda_tools: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    sources: tuple[RecipeSource, ...] = ()
    patches: tuple[Patch, ...] = ()
    settings: tuple[Settings, ...] = ()
    gpu_code: GpuCode = "required"
    memory_per_job_mb: int = 3000
    imports: tuple[str, ...] | None = None  # None: every top-level module that it installs
    smoke_test: str = ""

    @property
    def requires(self) -> tuple[str, ...]:
        """What it needs at run time, as pip lines."""
        return (f"torch{self.torch}", *self.dependencies) if self.needs_torch else self.dependencies

    @property
    def uses_cmake(self) -> bool:
        return self.system == "cmake" or any(re.match(r"cmake\b", tool) for tool in self.tools)

    @cached_property
    def digest(self) -> str:
        return digest_of(asdict(self))

    def torch_range(self, version: str) -> str:
        own = (s.torch for s in self.sources if version_key(s.version) == version_key(version))
        found = next(own, None)
        return self.torch if found is None else found
