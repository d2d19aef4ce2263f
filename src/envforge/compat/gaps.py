"""The reasons that a lock gives for a verdict, where its builds alone would give another."""

from typing import Literal

from envforge.compat.violations import Doubt, Reason, Result, Verdict, Violation
from envforge.model.package import Manager
from envforge.model.release import Capability, Release


class LookupFailed(Doubt, frozen=True):
    kind: Literal["offline", "channel", "index", "wheel", "no-wheel"]  # what could not be had
    detail: str = ""


class Unpinned(Doubt, frozen=True):
    failure: LookupFailed | None = None  # set if it is not even known to be a GPU package


class BuildUnpinned(Doubt, frozen=True):
    builds: tuple[str, ...]


class Unlisted(Doubt, frozen=True):
    """A GPU package that comes in only as a dependency of `asker`."""

    asker: str


class NotFound(Doubt, frozen=True):
    manager: Manager
    by_hash: bool = False
    is_local_version: bool = False  # such as 2.5.1+cu118, which PyPI never has


class NoFile(Reason, frozen=True):
    python: Release | None
    platform: str
    by_hash: bool


class NoCandidateRuns(Reason, frozen=True):
    refusals: tuple[Result, ...]


class LibrariesLeftOut(Doubt, frozen=True):
    libraries: tuple[str, ...]


class NvrtcUnpinned(Doubt, frozen=True):
    pass


class ArchsUnstated(Doubt, frozen=True):
    """A source build in a lock that names no target."""


class CompiledFor(Reason, frozen=True):
    verdict = Verdict.NATIVE
    arch: str


class CompiledForOthers(Reason, frozen=True):
    archs: tuple[str, ...]
    gpu: Capability


class Violates(Reason, frozen=True):
    """An error, as the verdict on its package for each GPU."""

    violation: Violation
    earlier: Reason | None = None  # what it was refused for already
