"""Locking source releases without running a setup.py that imports torch.

uv is first denied every build backend. Each release that it then stumbles on is read as text: one
that imports torch, or that spells out its requirements, has them declared to uv. Any other may be
run after all.
"""

import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from envforge.engines.deadend import DeadEnd
from envforge.engines.uv import PipAnswer, PipTask
from envforge.model.package import Package, normalize, version_key
from envforge.model.target import Target

if TYPE_CHECKING:
    from envforge.solve.workspace import Workspace
    from envforge.sources.source_release import SourceFacts

Declared = dict[tuple[str, str | None], tuple[str, ...]]

_UNBUILT = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_UNNAMED = re.compile(
    r"(?:-e )?(?P<place>(?:/|[\w+]+://)[^\s\[]+)(?P<extras>\[.*?\])?(?P<marker>.*)"
)


def _unbuilt(dead_end: DeadEnd, task: PipTask) -> list[str]:
    """uv does not say which requirement it stumbled on if that one has no name yet."""
    if named := _UNBUILT.search(dead_end.detail):
        return [named[1]]
    if "Failed to resolve requirements from" not in dead_end.detail:
        return []
    return [_url(found) for line in task.requirements if (found := _UNNAMED.match(line))]


def _url(unnamed: re.Match[str]) -> str:
    return re.sub(r"^/", "file:///", unnamed["place"])


class Sdists:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._declared: Declared = {}
        self._names: dict[str, str] = {}  # by URL
        self._examined: set[str] = set()
        self._importing_torch: set[str] = set()

    def needs_script(self, package: Package) -> bool:
        """Whether it is built by a script of ours rather than by the installer."""
        if package.is_wheel or package.manager != "pip":
            return False
        building = self._workspace.building
        if building.recipes.find(package.name) or building.is_forced(package.name):
            return True
        is_known = package.name in self._importing_torch
        return is_known or self._workspace.contents.source_facts(package)["imports_torch"]

    def with_requirements(self, package: Package) -> Package:
        if package.version == "0":  # uv states none for a folder
            facts = self._workspace.contents.source_facts(replace(package, version=""))
            package = replace(package, version=facts["version"])
        keys = ((package.name, package.version), (package.name, None))
        declared = next((self._declared[key] for key in keys if key in self._declared), ())
        recipe = self._workspace.building.recipes.find(package.name)
        return replace(package, depends=recipe.requires if recipe else declared)

    def compile(self, task: PipTask, built: frozenset[str], target: Target) -> PipAnswer:
        recipes = (self._workspace.building.recipes.find(name) for name in sorted(built))
        known: Declared = {(recipe.name, None): recipe.requires for recipe in recipes if recipe}
        while True:
            lines = list(map(self._with_name, task.requirements))
            task = replace(task, requirements=lines, declared={**known, **self._declared})
            try:
                return self._workspace.compile(task, target)
            except DeadEnd as dead_end:
                unbuilt = _unbuilt(dead_end, task)
                if release := next((r for r in unbuilt if r not in self._examined), None):
                    self._examine(release, task, target)
                elif unbuilt and not task.may_build:
                    # Behind a mirror that forbids caching, uv forgets what it has built.
                    task = replace(task, may_build=True)
                else:
                    raise

    def _with_name(self, line: str) -> str:
        """uv would build an unnamed requirement just to learn its name."""
        found = _UNNAMED.match(line)
        if not (found and (name := self._names.get(_url(found)))):
            return line
        return f"{name}{found['extras'] or ''} @ {_url(found)}{found['marker']}"

    def _examine(self, release: str, task: PipTask, target: Target) -> None:
        self._examined.add(release)
        if (source := self._locate(release)) is None:
            return
        if (recipe := self._workspace.building.recipes.find(source.name)) and source.version:
            self._declared[source.name, source.version] = recipe.requires
        elif (facts := self._workspace.contents.source_facts(source))["imports_torch"]:
            self._declare(source, facts)
        elif source.version and (certain := facts.get("certain_requires")) is not None:
            self._declared[source.name, source.version] = tuple(certain)
        else:
            # Run by itself, it leaves its metadata in uv's cache and the others still blocked.
            line = f"{source.name}=={source.version}" if source.version else source.url
            with suppress(DeadEnd):
                self._workspace.compile(replace(task, requirements=[line], may_build=True), target)
            self._workspace.forget_dead_ends()

    def _declare(self, source: Package, facts: "SourceFacts") -> None:
        recipe = self._workspace.building.recipes.find(facts["name"])
        requires = recipe.requires if recipe else ("torch", *facts["requires"])
        self._declared[facts["name"], facts["version"]] = requires
        self._importing_torch.add(facts["name"])
        if not source.name:
            self._names[source.url] = facts["name"]

    def _locate(self, release: str) -> Package | None:
        """uv names it as `name==version`, `name @ url` or a bare URL."""
        if pinned := re.fullmatch(r"([\w.-]+)==(\S+)", release):
            builds = self._workspace.indexes.builds(normalize(pinned[1]))
            wanted = version_key(pinned[2])
            return next(
                (b for b in builds if not b.is_wheel and version_key(b.version) == wanted), None
            )
        name, _, url = release.rpartition(" @ ")
        return Package(manager="pip", name=normalize(name), version="", url=url)
