"""Bringing a prefix's conda packages to those of a lock."""

import json
import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envforge.engines import conda_install
from envforge.errors import OutsideError
from envforge.install.archives import Listing, list_conda, unsafe
from envforge.install.prefix import Journal, is_intact
from envforge.install.store import Store, counted
from envforge.matrix.installed import Installed
from envforge.model.lock import Lock
from envforge.model.package import Package
from envforge.system.credentials import redact
from envforge.system.files import replace_files
from envforge.system.process import Finished, bash, run_activated
from envforge.system.progress import Progress


@dataclass(frozen=True)
class CondaPlan:
    link: list[Package]
    unlink: list[Package]  # those that go, and the earlier copies of those that are linked
    keep: list[Package]


def python_abi(packages: Sequence[Package]) -> str:
    """Such as "3.13" or "3.13t". It decides where packages lie, and if compiled ones load."""
    python = next((p for p in packages if p.manager == "conda" and p.name == "python"), None)
    if python is None:
        return ""
    return ".".join(python.version.split(".")[:2]) + "t" * python.build.endswith("t")


def plan_conda(lock: Lock, installed: Sequence[Installed], unsettled: Sequence[str]) -> CondaPlan:
    """Packages in `unsettled`, which a killed run was working on, are linked again."""
    installed = [one for one in installed if one.package.manager == "conda"]
    present = {one.package.name: one for one in installed}
    python_moves = python_abi([one.package for one in installed]) != python_abi(lock.packages)
    from_pip = {p.name for p in (*lock.packages, *lock.source_builds) if p.manager == "pip"}

    def is_current(wanted: Package, one: Installed) -> bool:
        is_overlaid = one.replaced_by is not None and one.replaced_by.name in from_pip
        return (
            _is_same_file(wanted, one.package)
            and wanted.name not in unsettled
            and not (python_moves and wanted.platform == "noarch")
            and (is_overlaid or (not one.replaced_by and is_intact(one.root, one.files)))
        )

    wanted = [package for package in lock.packages if package.manager == "conda"]
    kept = {p.name for p in wanted if p.name in present and is_current(p, present[p.name])}
    return CondaPlan(
        link=[package for package in wanted if package.name not in kept],
        unlink=[one.package for one in installed if one.package.name not in kept],
        keep=[present[name].package for name in sorted(kept)],
    )


def _is_same_file(wanted: Package, present: Package) -> bool:
    if wanted.sha256:
        return wanted.sha256.lower() == present.sha256
    return wanted.md5 == present.md5 if wanted.md5 else redact(wanted.url) == present.url


def list_packages(packages: Sequence[Package], store: Store, prefix: Path) -> list[Listing]:
    listings = [list_conda(store.get(package).path) for package in packages]
    _refuse_links_out(listings, prefix, conda_install.unpacked_dir(store.settings))
    return listings


def _refuse_links_out(listings: Sequence[Listing], prefix: Path, scratch: Path) -> None:
    """Refuse a symbolic link that would lead another package's files out of the prefix."""
    folders = {folder: listing for listing in listings for folder in _folders(listing)}
    for listing in listings:
        if suspects := folders.keys() & listing.paths:
            scratch.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=scratch) as name:
                conda_install.unpack(listing.archive, Path(name))
                if outside := _leading_out(Path(name), suspects):
                    raise unsafe(listing.archive, outside)
    if prefix.is_dir() and (outside := _leading_out(prefix, set(folders))):
        raise unsafe(folders[outside].archive, outside)


def _folders(listing: Listing) -> set[str]:
    found: set[str] = set()
    for path in listing.paths:
        while (path := posixpath.dirname(path)) and path not in found:
            found.add(path)
    return found


def _leading_out(root: Path, paths: set[str]) -> str | None:
    root = root.resolve()
    links = (path for path in sorted(paths) if (root / path).is_symlink())
    return next((path for path in links if not (root / path).resolve().is_relative_to(root)), None)


def apply_conda(plan: CondaPlan, journal: Journal, store: Store, warn: Progress) -> None:
    prefix = journal.path
    listings = list_packages(plan.link, store, prefix)
    journal.unsettled = sorted({package.name for package in (*plan.link, *plan.unlink)})
    journal.writing = [path for listing in listings for path in listing.paths]
    journal.save()
    for package in plan.unlink:
        if (done := _run_script(store, prefix, package, "pre-unlink")) and done.code:
            warn(f"The pre-unlink script of {package} failed:{done.tail}")
    if plan.link:
        store.progress(f"Linking {counted(len(plan.link), 'conda package')}")
    archives = {package.name: store.get(package).path for package in plan.link}
    kept = [_record_path(prefix, package) for package in plan.keep]
    order = conda_install.link(store.settings, prefix, kept, archives, store.progress)
    _record_origins(prefix, plan.link)
    for package in sorted(plan.link, key=lambda package: order.index(package.name)):
        if (done := _run_script(store, prefix, package, "post-link")) and done.code:
            raise OutsideError(
                f"The post-link script of {package} exited with status {done.code}:{done.tail}",
                "Mend what it reports (some need the network) and run the same command again.",
            )
    journal.unsettled, journal.writing = [], []
    journal.save()


def _record_path(prefix: Path, package: Package) -> Path:
    return prefix / "conda-meta" / f"{package.name}-{package.version}-{package.build}.json"


def _record_origins(prefix: Path, packages: Sequence[Package]) -> None:
    """Put each channel's address in conda-meta, where rattler wrote a path in the cache."""
    by_name = {package.name: package for package in packages}
    records = {}
    for path in (prefix / "conda-meta").glob("*-*-*.json"):
        if package := by_name.get(path.name.rsplit("-", 2)[0]):
            url = redact(package.url)
            origin = {"url": url, "channel": url.rsplit("/", 2)[0]}
            origin |= {"md5": package.md5} if package.md5 else {}
            records[path] = json.dumps({**json.loads(path.read_bytes()), **origin}, indent=2)
    replace_files(records)
    (prefix / "conda-meta" / "history").touch()  # how conda knows an environment


def _run_script(store: Store, prefix: Path, package: Package, action: str) -> Finished | None:
    """Run a package's link script, if it has one. rattler would ignore its output and failure."""
    script = prefix / "bin" / f".{package.name}-{action}.sh"
    if not script.is_file():
        return None
    store.progress(f"Running the {action} script of {package.name}")
    record = json.loads(_record_path(prefix, package).read_bytes())
    variables = {
        "PREFIX": str(prefix),
        "PKG_NAME": package.name,
        "PKG_VERSION": package.version,
        "PKG_BUILDNUM": str(record.get("build_number", 0)),
    }
    done = run_activated(prefix, [bash(), script], store.settings.child_environment() | variables)
    if (messages := prefix / ".messages.txt").is_file():
        for line in filter(str.strip, messages.read_text(errors="replace").splitlines()):
            store.progress(f"  {line}")
        messages.unlink()
    return done
