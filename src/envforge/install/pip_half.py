"""Bringing a prefix's pip packages to those of a lock. uv installs them and solves nothing."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envforge.engines.uv_install import UvFailed, UvInstaller
from envforge.errors import InputError, OutsideError
from envforge.install.archives import list_wheel
from envforge.install.pip_sources import fetched_build_tools, project_folder, source_identity
from envforge.install.prefix import Journal, is_intact, remove_files, scratch_folder
from envforge.install.store import Store, counted, is_folder
from envforge.matrix.installed import Installed, Prefix
from envforge.model.lock import Lock
from envforge.model.package import Package, normalize, version_key
from envforge.model.sources import Sources
from envforge.system.disk import DISK_HINTS
from envforge.system.store import StoredFile


def pip_installed(installed: Sequence[Installed]) -> dict[str, Installed]:
    return {o.package.name: o for o in installed if o.package.manager == "pip" and o.is_recorded}


def stale_names(lock: Lock, found: Prefix, journal: Journal) -> set[str]:
    """What envforge installed and the lock no longer has, and what hides a locked conda package."""
    wanted = {
        package.name: source_identity(package, lock)
        for package in (*lock.packages, *lock.source_builds)
        if package.manager == "pip"
    }
    hiding = {one.replaced_by.name for one in found.installed if one.replaced_by}
    changed = {name for name, identity in journal.pip.items() if wanted.get(name) != identity}
    return changed | (hiding - wanted.keys())


def plan_pip(
    lock: Lock, installed: Sequence[Installed], journal: Journal, relinked: Collection[str] = ()
) -> list[Package]:
    """What to install. `relinked` conda packages have been written over their pip replacements."""
    present = pip_installed(installed)
    overwritten = {
        one.replaced_by.name
        for one in installed
        if one.replaced_by and one.package.name in relinked
    }

    def is_current(package: Package, one: Installed) -> bool:
        is_same_version = version_key(one.package.version) == version_key(package.version)
        return (
            journal.pip.get(package.name) == source_identity(package, lock)
            and package.name not in overwritten
            and (is_same_version or not package.is_wheel)
            and (package.name in lock.editable or not is_folder(package))  # it may have changed
            and is_intact(one.root, one.files)
        )

    return [
        package
        for package in lock.packages
        if package.manager == "pip"
        and not (package.name in present and is_current(package, present[package.name]))
    ]


def remove_pip(names: Collection[str], found: Prefix, journal: Journal) -> None:
    """Uninstall by RECORD. uv needs a working Python, which a killed run may not leave."""
    journal.pip.update(dict.fromkeys(names, ""))
    journal.save()
    for one in found.installed:
        if one.package.manager == "pip" and one.is_recorded and one.package.name in names:
            # The metadata last, so that a run that is killed here can still list the rest.
            files = sorted(one.files, key=lambda name: "-info/" in name)
            remove_files(journal.path, (one.root / name for name in files))
    for folder in found.unreadable:
        if folder.is_dir() and normalize(folder.name.partition("-")[0]) in names:
            shutil.rmtree(folder)
    for name in names:
        del journal.pip[name]
    journal.save()


def apply_pip(
    packages: Sequence[Package], lock: Lock, journal: Journal, store: Store, sources: Sources
) -> None:
    """All the wheels in one step, then a step for each package that has to be built."""
    wheels = [package for package in packages if package.is_wheel]
    steps = [wheels] * bool(wheels) + [[package] for package in packages if not package.is_wheel]
    for step in steps:
        journal.pip = {package.name: "" for package in step} | journal.pip
        files = [store.get(wheel) for wheel in step if wheel.is_wheel]
        journal.writing = [path for file in files for path in list_wheel(file.path).paths]
        journal.save()
        with scratch_folder(journal.path) as scratch:
            uv = UvInstaller(store.settings, scratch, sources)
            if files:
                store.progress(f"Installing {counted(len(files), 'wheel')}")
                _install_wheels(uv, files, journal.path)
            else:
                store.progress(f"Building {step[0]}")
                _install_source(uv, step[0], lock, journal.path, store)
        journal.pip.update((package.name, source_identity(package, lock)) for package in step)
        journal.writing = []
        journal.save()


def _install_wheels(uv: UvInstaller, files: Sequence[StoredFile], prefix: Path) -> None:
    pins = []
    for file in files:
        try:
            name, version, *_ = parse_wheel_filename(file.path.name)
        except InvalidWheelFilename as error:
            raise InputError(f"{error}.", "Write the lock with `envforge resolve`.") from error
        pins.append(f"{name}=={version} --hash=sha256:{file.sha256}")
    try:
        uv.install_wheels(prefix, pins, [file.path for file in files])
    except UvFailed as error:
        raise OutsideError(f"uv could not install the wheels:{error.tail}", *DISK_HINTS) from error


def _install_source(
    uv: UvInstaller, package: Package, lock: Lock, prefix: Path, store: Store
) -> None:
    tools = [store.get(tool).path for tool in fetched_build_tools(package, lock, store) or ()]
    project = project_folder(package, store, uv.scratch)
    try:
        if is_folder(package):
            uv.install_folder(prefix, project, tools, editable=package.name in lock.editable)
        else:
            wheel = uv.build_wheel(prefix, project, tools)
            list_wheel(wheel)  # refuses one that would write outside the prefix
            uv.install_built(prefix, package.name, wheel)
    except UvFailed as error:
        raise OutsideError(
            f"{package} could not be built:{error.tail}",
            "It is built with the environment activated: add the compiler or library that it "
            "lacks to the spec's conda packages.",
            f"If its build imports torch, resolve with --build {package.name}.",
        ) from error
