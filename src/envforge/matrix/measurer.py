"""Measuring on demand: several packages at once, each at most once, kept in the matrix."""

import threading
from collections.abc import Iterable

from envforge.matrix.measurement import ReadFailure
from envforge.matrix.store import Matrix
from envforge.model.package import Package
from envforge.system.network import Unavailable, Unreachable, local_path
from envforge.system.progress import Progress, quiet
from envforge.system.threads import in_parallel

_WORKERS = 4


class Measurer:
    """With `outage_is_fatal`, a server that is down raises; otherwise its files stay unknown."""

    def __init__(
        self,
        matrix: Matrix,
        *,
        offline: bool = False,
        outage_is_fatal: bool = True,
        progress: Progress = quiet,
    ) -> None:
        self.matrix = matrix
        self.downloaded_bytes = 0
        self._offline = offline
        self._outage_is_fatal = outage_is_fatal
        self._progress = progress
        self._failures: dict[Package, ReadFailure] = {}
        self._counting = threading.Lock()

    def failure(self, package: Package) -> ReadFailure | None:
        return self._failures.get(package)

    def measure_missing(self, packages: Iterable[Package]) -> None:
        missing = [p for p in packages if p not in self._failures and not self.matrix.find(p)]
        self.measure_all(missing)

    def measure_all(self, packages: list[Package], *, full: bool = False) -> None:
        failures = in_parallel(lambda package: self._measure(package, full), packages, _WORKERS)
        self._failures |= {p: why for p, why in zip(packages, failures, strict=True) if why}

    def _measure(self, package: Package, full: bool) -> ReadFailure | None:
        from envforge.matrix.measure import measure
        from envforge.sources.archive import CorruptBinary

        if not package.url:
            return ReadFailure("no-file", "its file is not known")
        if self._offline and not local_path(package.url):
            why = "it is not in the matrix, and --offline forbids reading it"
            return ReadFailure("offline", why)
        self._progress(f"Measuring {package.filename}")
        try:
            http = self.matrix.settings.http
            self.matrix.add(package, measure(package, self._count, http, full=full))
        except CorruptBinary as error:
            return ReadFailure("corrupt", error.message.rstrip("."))
        except Unavailable as error:
            return ReadFailure("unavailable", error.message.rstrip("."))
        except Unreachable as error:
            if self._outage_is_fatal:
                raise
            return ReadFailure("outage", error.message.rstrip("."))
        return None

    def _count(self, size: int) -> None:
        with self._counting:
            self.downloaded_bytes += size
