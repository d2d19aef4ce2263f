"""Where a check may look for what a lock leaves out. It never loads a solver to do so."""

from envforge.commands.check.records import Records
from envforge.matrix.measurer import Progress
from envforge.matrix.store import Matrix
from envforge.model.sources import Sources
from envforge.sources.contents import Contents
from envforge.sources.indexes import PipIndexes


class Lookups:
    def __init__(self, sources: Sources, matrix: Matrix, progress: Progress) -> None:
        self.sources = sources
        self.matrix = matrix
        self.settings = settings = matrix.settings
        self.progress = progress
        self.records = Records(settings)
        self.indexes = PipIndexes(sources, settings)
        self.contents = Contents(settings, offline=sources.offline)
