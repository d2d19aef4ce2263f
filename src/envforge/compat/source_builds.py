"""Can what is missing be built? Each source build against what its recipe covers."""

from collections.abc import Iterator

from envforge.compat.environment import Case
from envforge.compat.imports import UnmetNeed
from envforge.compat.violations import Need, Violation
from envforge.model.package import in_range, requirement_name
from envforge.model.roles import project_name


class BuildForbidden(Violation, frozen=True):
    pass


class OutsideRecipe(Violation, frozen=True, kw_only=True):
    covered: str


class BuildNeeds(UnmetNeed, frozen=True):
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
