"""What every solve of one run shares: package lists, metadata and measurements."""

from collections.abc import Sequence
from copy import copy

from envforge.engines.conda import CondaChannels
from envforge.matrix.measurer import Measurer, Progress, quiet
from envforge.matrix.store import Matrix
from envforge.model.package import Package
from envforge.model.platform import Platform
from envforge.model.sources import Sources
from envforge.solve.building import Building
from envforge.sources.contents import Contents
from envforge.sources.indexes import PipIndexes
from envforge.sources.pip_resolver import PipResolver
from envforge.system.settings import Settings


class Workspace:
    def __init__(
        self, sources: Sources, building: Building, settings: Settings, progress: Progress = quiet
    ) -> None:
        self.building = building
        self.settings = settings
        self.progress = progress
        self.contents = Contents(settings, offline=sources.offline)
        self.measurer = Measurer(Matrix(settings), offline=sources.offline, progress=progress)
        # An earlier lock's packages, kept where they still fit. Set anew for each target.
        self.preferred: Sequence[Package] = ()
        self._use(sources)

    def _use(self, sources: Sources) -> None:
        self.sources = sources
        self.indexes = PipIndexes(sources, self.settings)
        self.pip = PipResolver(self.indexes, self.contents, self._recipe_requires)
        self._channels: dict[Platform, CondaChannels] = {}

    def with_sources(self, sources: Sources) -> "Workspace":
        """Other sources, and all that has been measured and read so far."""
        if sources == self.sources:
            return self
        other = copy(self)
        other._use(sources)
        return other

    def channels(self, platform: Platform) -> CondaChannels:
        if platform not in self._channels:
            self._channels[platform] = CondaChannels(self.sources, platform, self.settings)
        return self._channels[platform]

    def needs_script(self, package: Package) -> bool:
        """Whether a package is built by a script of ours rather than by the installer."""
        if package.is_wheel or package.manager != "pip":
            return False
        is_ours = self.building.recipes.find(package.name) or self.building.is_forced(package.name)
        return bool(is_ours) or self.pip.imports_torch(package)

    def _recipe_requires(self, name: str) -> tuple[str, ...] | None:
        recipe = self.building.recipes.find(name)
        return recipe.requires if recipe else None
