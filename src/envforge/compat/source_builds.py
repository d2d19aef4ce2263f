"""Can what is missing be built? Each source build against what its recipe covers."""

from collections.abc import Iterator
from itertools import product

from envforge.compat.environment import Case
from envforge.compat.imports import UnmetNeed
from envforge.compat.violations import Need, Violation
from envforge.model.archs import Arch, best_arch
from envforge.model.package import in_range, requirement_name
from envforge.model.roles import project_name
from envforge.model.target import Gpu


class BuildForbidden(Violation, frozen=True):
    pass


class OutsideRecipe(Violation, frozen=True, kw_only=True):
    covered: str


class BuildNeeds(UnmetNeed, frozen=True):
    pass


class WheelLacksCode(Violation, frozen=True, kw_only=True):
    """A wheel that was just built has no machine code for a GPU. PTX does not count."""

    gpu: Gpu
    library: str | None  # None where the wheel as a whole lacks it
    present: tuple[str, ...]


class WheelWithoutKernels(Violation, frozen=True):
    pass


def recipes_fit(case: Case) -> Iterator[Violation]:
    builds = case.environment.source_builds
    packages = (*case.packages, *(build.package for build in builds))
    installed = {project_name(package.name): package for package in packages}
    for build in builds:
        if not build.is_allowed:
            yield BuildForbidden(package=build.package)
        if not in_range(build.package.version, build.versions):
            yield OutsideRecipe(package=build.package, covered=build.versions)
        for text in (text for text in build.needs if ";" not in text and "[" not in text):
            name = requirement_name(text)
            need = Need(project_name(name), text[len(name) :].strip(), install=True)
            other = installed.get(need.project)
            if not (other and need.allows(other.version)):
                yield BuildNeeds(package=build.package, other=other, need=need)


def wheels_hold_code(case: Case) -> Iterator[Violation]:
    for build in case.environment.source_builds:
        found = case.measured(build.wheel) if build.wheel else None
        if found and found.has_kernels:
            code = [(None, found.sass + found.ptx), *found.narrower_libraries.items()]
            for gpu, (library, archs) in product(case.target.gpus, code):
                sass = (arch for arch in archs if not Arch.parse(arch).is_ptx)
                if not best_arch(sass, gpu.capability, None):
                    yield WheelLacksCode(
                        package=build.package, gpu=gpu, library=library, present=archs
                    )
        elif found and build.needs_kernels and case.target.gpus:
            yield WheelWithoutKernels(package=build.package)
