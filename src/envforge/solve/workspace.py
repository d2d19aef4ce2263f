"""What every solve of one run shares: package lists, metadata and measurements."""

from collections.abc import Sequence

from envforge.engines.conda import CondaChannels
from envforge.engines.deadend import DeadEnd
from envforge.engines.uv import PipAnswer, PipTask, compile_requirements, projects_not_found
from envforge.matrix.measurer import Measurer, Progress, quiet
from envforge.matrix.store import Matrix
from envforge.model.package import Package
from envforge.model.sources import Sources
from envforge.model.target import Target
from envforge.solve.building import Building
from envforge.solve.sdists import Sdists
from envforge.sources.contents import Contents
from envforge.sources.indexes import PipIndexes


class Workspace:
    def __init__(self, sources: Sources, building: Building, progress: Progress = quiet) -> None:
        self.sources = sources
        self.building = building
        self.refresh = False  # set for --update, which must see the newest builds
        self.sdists = Sdists(self)
        self.progress = progress
        self.indexes = PipIndexes(sources)
        self.contents = Contents(offline=sources.offline)
        self.measurer = Measurer(Matrix(), offline=sources.offline, progress=progress)
        # An earlier lock's packages, kept where they still fit. Set anew for each target.
        self.preferred: Sequence[Package] = ()
        self._pip_answers: dict[str, PipAnswer | DeadEnd] = {}
        self._channels: dict[str, CondaChannels] = {}

    def with_sources(self, sources: Sources) -> "Workspace":
        """Other sources, and all that has been measured and read so far."""
        if sources == self.sources:
            return self
        other = Workspace(sources, self.building, self.progress)
        other.measurer, other.contents, other.preferred = (
            self.measurer,
            self.contents,
            self.preferred,
        )
        other.refresh = self.refresh
        return other

    def forget_dead_ends(self) -> None:
        answers = self._pip_answers.items()
        self._pip_answers = {key: a for key, a in answers if not isinstance(a, DeadEnd)}

    def compile(self, task: PipTask, target: Target) -> PipAnswer:
        """Explanations, repairs and other targets ask uv the same questions many times."""
        key = repr((task, target.platform, target.glibc))
        if key not in self._pip_answers:
            try:
                compiled = compile_requirements(task, self.sources, target)
                self.indexes.require_admission((), compiled.packages)
                self._pip_answers[key] = compiled
            except DeadEnd as dead_end:
                self.indexes.require_admission(projects_not_found(dead_end))
                self._pip_answers[key] = dead_end
        answer = self._pip_answers[key]
        if isinstance(answer, DeadEnd):
            raise answer
        return answer

    def channels(self, platform: str) -> CondaChannels:
        if platform not in self._channels:
            self._channels[platform] = CondaChannels(self.sources, platform, refresh=self.refresh)
        return self._channels[platform]
