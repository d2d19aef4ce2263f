"""From a lock to an environment: check everything that can be checked, then change the prefix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envforge.build.run import BuildOutcome, run_builds
from envforge.engines.conda_install import unpacked_dir
from envforge.errors import EnvforgeError, InputError, OutsideError
from envforge.hardware.detection import detect_host
from envforge.install import builds
from envforge.install.activation import SCRIPT, modulefile_path, write_activation
from envforge.install.archives import list_wheel
from envforge.install.conda_half import apply_conda, list_packages, plan_conda, python_abi
from envforge.install.location import LockFile, check_machine, open_lock
from envforge.install.pip_half import (
    apply_pip,
    in_the_way,
    pip_installed,
    plan_pip,
    remove_pip,
    stale_names,
)
from envforge.install.pip_sources import fetched_build_tools, source_identity
from envforge.install.prefix import (
    OWN_FOLDER,
    UNFINISHED,
    Journal,
    choose_prefix,
    claim,
    is_ours,
    sweep,
)
from envforge.install.store import FETCH_HINT, Progress, is_folder, reading_store
from envforge.install.switches import Switch, switches_for
from envforge.matrix.installed import Prefix, read_prefix
from envforge.model.lock import LOCK_FILENAME, SCRIPTS_FOLDER, Lock
from envforge.model.package import Package
from envforge.model.sources import Sources
from envforge.system.disk import device_of, require_space, writing_to
from envforge.system.files import replace_files
from envforge.system.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    build: bool = True
    fetched: Path | None = None  # a folder that `fetch --to` filled
    sources: Sources = field(default_factory=Sources)  # `offline`, and where build tools are


@dataclass(frozen=True, kw_only=True)
class Installation:
    prefix: Path
    script: Path
    modulefile: Path
    switches: list[Switch]
    installed: list[Package]
    removed: list[str]
    builds: list[BuildOutcome]
    not_built: list[Package]
    downloaded_bytes: int


def install(
    settings: Settings,
    file: LockFile,
    given_prefix: Path,
    options: Options,
    progress: Progress,
    warn: Progress,
) -> Installation:
    check_machine(file, detect_host())
    switches = switches_for(file.lock)
    if any(p.manager == "pip" for p in file.lock.packages) and not python_abi(file.lock.packages):
        raise InputError(
            f"{file.path} has pip packages but no python.", "Add python to the spec and resolve."
        )
    prefix = choose_prefix(given_prefix)
    run = _Run(settings, prefix, options, progress, warn)
    if not is_ours(prefix):
        run.prepare(file, None, Journal(str(prefix)))  # so that a failure leaves no folder
    with claim(prefix, progress) as journal:
        found = read_prefix(prefix)
        run.prepare(file, found, journal)
        run.change_or_restore(file, found, journal)
        outcomes = run.build(file) if options.build else []
    lock = file.lock
    return Installation(
        prefix=prefix,
        script=prefix / SCRIPT,
        modulefile=modulefile_path(prefix),
        switches=switches,
        installed=run.installed,
        removed=sorted(run.removed - {p.name for p in (*lock.packages, *lock.source_builds)}),
        builds=outcomes,
        not_built=[] if options.build else list(lock.source_builds),
        downloaded_bytes=run.store.downloaded_bytes,
    )


class _Run:
    def __init__(
        self, settings: Settings, prefix: Path, options: Options, progress: Progress, warn: Progress
    ) -> None:
        self._settings = settings
        self._prefix = prefix
        self._options = options
        self._offline = options.sources.offline
        self._progress = progress
        self._warn = warn
        self._kept = prefix / OWN_FOLDER
        self._prepared: list[Package] | None = None
        self.store = reading_store(
            settings, options.fetched, offline=self._offline, progress=progress
        )
        self.installed: list[Package] = []
        self.removed: set[str] = set()

    def prepare(self, file: LockFile, found: Prefix | None, journal: Journal) -> None:
        """Download, hash and inspect what is needed, and see that it fits on the disk."""
        lock = file.lock
        conda = plan_conda(lock, found, journal.unsettled).link
        pip = plan_pip(lock, found, journal)
        if self._prepared == [*conda, *pip]:
            return
        self._prepared = [*conda, *pip]
        if self._options.build:
            builds.require_scripts(file)
        self.store.fill(package for package in (*conda, *pip) if not is_folder(package))
        for package in (package for package in pip if not package.is_wheel):
            tools = fetched_build_tools(package, lock, self.store)
            if tools is None and self._offline:
                raise OutsideError(
                    f"--offline: the tools that build {package} have not been fetched.", FETCH_HINT
                )
            self.store.fill(tools or ())
        if self._options.build:
            builds.ensure_sources(
                self._settings, lock, self._options.fetched, self._progress, offline=self._offline
            )
        self._require_space(conda, [package for package in pip if package.is_wheel])

    def _require_space(self, conda: Sequence[Package], wheels: Sequence[Package]) -> None:
        cache = unpacked_dir(self._settings)
        listings = list_packages(conda, self.store, self._prefix)
        to_unpack = sum(
            listing.size
            for package, listing in zip(conda, listings, strict=True)
            if not (cache / f"{package.name}-{package.version}-{package.build}").is_dir()
        )
        is_shared = device_of(cache) == device_of(self._prefix)  # by hard links
        in_prefix = sum(one.rewritten_size if is_shared else one.size for one in listings)
        in_prefix += sum(list_wheel(self.store.get(wheel).path).size for wheel in wheels)
        require_space({self._prefix: in_prefix, cache: to_unpack})
        with writing_to(cache):
            cache.mkdir(parents=True, exist_ok=True)

    def change_or_restore(self, file: LockFile, found: Prefix, journal: Journal) -> None:
        earlier = self._earlier_lock()
        try:
            self._change(file.lock, found, journal)
        except (EnvforgeError, OSError, KeyboardInterrupt):
            if earlier and earlier.text != file.text:
                self._restore(earlier, journal, pip_installed(found))
            raise
        self._keep(file)

    def _earlier_lock(self) -> LockFile | None:
        try:
            return open_lock(self._kept / LOCK_FILENAME, detect_host().platform)
        except InputError:
            return None

    def _restore(self, earlier: LockFile, journal: Journal, built: Collection[str]) -> None:
        progress = self._progress
        progress("The install did not finish; putting the earlier environment back")
        try:
            self._change(earlier.lock, read_prefix(self._prefix), journal)
            if names := [p.name for p in earlier.lock.source_builds if p.name in built]:
                self.build(earlier, names)
        except (EnvforgeError, OSError) as error:
            self._warn(f"{self._prefix} may be unusable until an install succeeds: {error}")
        else:
            progress("The earlier environment is back")

    def _change(self, lock: Lock, found: Prefix, journal: Journal) -> None:
        prefix, progress = self._prefix, self._progress
        replace_files({prefix / UNFINISHED: ""})
        with writing_to(prefix):
            found = self._tidy(lock, found, journal)
            plan = plan_conda(lock, found, journal.unsettled)
            if plan.link or plan.unlink:
                apply_conda(plan, journal, self.store, progress, self._warn)
                found = read_prefix(prefix)
            journal.unsettled = []
            pip = plan_pip(lock, found, journal, {package.name for package in plan.link})
            remove_pip(in_the_way(pip, found), found, journal)
            # Before, for packages built from source; after, for the wheels' CUDA libraries.
            write_activation(prefix, switches_for(lock))
            apply_pip(pip, lock, journal, self.store, self._options.sources, progress)
            write_activation(prefix, switches_for(lock))
            # Whether this run or `envforge build` makes them, they go when the lock drops them.
            journal.pip.update((p.name, source_identity(p, lock)) for p in lock.source_builds)
            journal.save()
            (prefix / UNFINISHED).unlink()
        self.installed = [*plan.link, *pip]
        self.removed |= {package.name for package in plan.unlink}

    def _tidy(self, lock: Lock, found: Prefix, journal: Journal) -> Prefix:
        """Clear away the pip packages that go, and what an interrupted run left half done."""
        damaged = [path for path in found.unreadable if path.parent.name == "conda-meta"]
        for record in damaged:
            record.unlink()
        if stale := stale_names(lock, found, journal):
            remove_pip(stale, found, journal)
            self.removed |= stale
            found = read_prefix(self._prefix)
        if journal.writing:
            sweep(journal, found)
            found = read_prefix(self._prefix)
        return found

    def _keep(self, file: LockFile) -> None:
        """Copy the lock and its build scripts into the prefix, to restore a failed update from."""
        folder = self._kept / SCRIPTS_FOLDER
        scripts = {
            folder / p.name: p.read_bytes() for p in builds.script_paths(file) if p.is_file()
        }
        replace_files({self._kept / LOCK_FILENAME: file.text, **scripts})
        for dropped in set(folder.glob("*.sh")) - scripts.keys():
            dropped.unlink()

    def build(self, file: LockFile, only: Sequence[str] = ()) -> list[BuildOutcome]:
        """Offline, because `prepare` has done the downloading."""
        return run_builds(
            self._settings,
            file.lock,
            file.path.parent,
            self._prefix,
            only=only,
            offline=True,
            fetched=self._options.fetched,
            progress=self._progress,
        )
