"""pip packages that come as source: their project folders, and the tools that build them."""

import json
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from envforge.engines.failures import Unsolvable
from envforge.engines.uv import PipTask, Uv
from envforge.engines.uv_install import UvFailed, UvInstaller
from envforge.errors import InputError, OutsideError
from envforge.install.archives import escapes, unpack_source
from envforge.install.conda_half import python_abi
from envforge.install.store import Progress, Store, is_folder
from envforge.model.lock import Lock, digest_of
from envforge.model.package import Package
from envforge.model.platform import Platform
from envforge.model.release import Release
from envforge.model.sources import Sources
from envforge.model.target import Target
from envforge.system.cache import read_entry, write_entry
from envforge.system.credentials import redact
from envforge.system.network import local_path
from envforge.system.store import file_digest

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_OLDEST_GLIBC = Release(2, 17)
# PEP 517's backend for a project that names none.
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_ASK_BACKEND = """
import functools, importlib, json, sys
name, hook, answer, *sys.path[:0] = sys.argv[1:]
module, _, attributes = name.partition(":")
backend = importlib.import_module(module)
backend = functools.reduce(getattr, filter(None, attributes.split(".")), backend)
requirements = list(getattr(backend, hook, list)())
with open(answer, "w") as file:
    json.dump(requirements, file)
"""


@dataclass(frozen=True)
class _BuildSystem:
    requires: list[str]
    backend: str
    backend_path: list[str]


def source_packages(lock: Lock) -> list[Package]:
    return [p for p in lock.packages if p.manager == "pip" and not p.is_wheel]


def source_identity(package: Package, lock: Lock) -> str:
    """Changes when a package has to be installed, or its build tools chosen, again."""
    parts = [package.sha256 or redact(package.url), urlsplit(package.url).fragment]
    parts += [python_abi(lock.packages), lock.platform, str(package.name in lock.editable)]
    if is_folder(package) and (folder := local_path(package.url)):
        files = filter(Path.is_file, (folder / name for name in _PROJECT_FILES))
        parts += map(file_digest, files)
    return digest_of(parts)


def project_folder(package: Package, store: Store, scratch: Path) -> Path:
    """A local folder as it lies; an archive or a commit, unpacked under `scratch`."""
    root = local_path(package.url) if is_folder(package) else None
    root = root or unpack_source(store.get(package).path, Path(tempfile.mkdtemp(dir=scratch), "s"))
    (subdirectory,) = parse_qs(urlsplit(package.url).fragment).get("subdirectory", [""])[:1]
    if escapes(subdirectory) or not any(
        (root / subdirectory / n).is_file() for n in _PROJECT_FILES
    ):
        raise InputError(
            f"{redact(package.url)} has no pyproject.toml or setup.py.",
            "Check the requirement in the spec, and resolve again.",
        )
    return root / subdirectory


def fetched_build_tools(package: Package, lock: Lock, store: Store) -> list[Package] | None:
    """The files that `fetch` chose for building this package; None if it has not."""
    for root in reversed(store.roots):
        try:
            entries = read_entry(root / _tools_entry(package, lock))
            return [Package(manager="pip", **entry) for entry in entries]
        except TypeError:
            continue
    return None


def _tools_entry(package: Package, lock: Lock) -> Path:
    return Path("build-tools", f"{source_identity(package, lock)}.json")


def fetch_build_tools(
    package: Package, lock: Lock, store: Store, sources: Sources, warn: Progress
) -> None:
    """A lock does not list what builds its sdists, so that is resolved here, for its target."""
    tools: dict[str, Package] = {}
    waiting, solver = [package], Uv(sources, store.settings)
    store.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=store.root) as name:
        uv = UvInstaller(store.settings, Path(name), sources)
        while waiting:
            source = waiting.pop()
            folder = project_folder(source, store, uv.scratch)
            system = _build_system(source, folder)
            hook = "editable" if source.name in lock.editable else "wheel"
            try:
                more = _ask_backend(uv, system, hook, folder)
            except UvFailed as error:
                more = []
                warn(
                    f"Building {source} offline may lack a tool: its build backend could not say "
                    f"what it needs:{error.tail}"
                )
            for tool in _resolve(source, [*system.requires, *more], lock, solver):
                if tool.url not in tools and not tool.is_wheel:
                    waiting.append(tool)
                tools[tool.url] = tool
    store.fill(tools.values())
    entries = [
        {"name": t.name, "version": t.version, "url": redact(t.url), "sha256": t.sha256}
        for t in tools.values()
    ]
    write_entry(store.root / _tools_entry(package, lock), entries)


def _build_system(package: Package, folder: Path) -> _BuildSystem:
    path = folder / "pyproject.toml"
    try:
        table = tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}
    except ValueError as error:
        raise InputError(
            f"The pyproject.toml of {package} cannot be read: {error}.",
            "Mend it, or lock another version.",
        ) from error
    system = table.get("build-system", {})
    requires = list(system.get("requires", ()))
    if "build-backend" not in system:
        requires.append("setuptools>=40.8.0")
    return _BuildSystem(
        requires, system.get("build-backend", _LEGACY_BACKEND), system.get("backend-path", [])
    )


def _ask_backend(uv: UvInstaller, system: _BuildSystem, hook: str, folder: Path) -> list[str]:
    """What a backend adds at run time, such as cmake. Our Python stands in for the lock's."""
    answer, paths = uv.scratch / "answer.json", [folder / path for path in system.backend_path]
    arguments = ["-c", _ASK_BACKEND, system.backend, f"get_requires_for_build_{hook}"]
    uv.run_python([*arguments, answer, *paths], system.requires, folder)
    return list(json.loads(answer.read_bytes()))


def _resolve(
    package: Package, requirements: Sequence[str], lock: Lock, solver: Uv
) -> list[Package]:
    if not requirements:
        return []
    target = lock.target or Target(
        gpus=(), cuda=None, glibc=_OLDEST_GLIBC, platform=Platform(lock.platform)
    )
    task = PipTask(python=python_abi(lock.packages).rstrip("t"), requirements=requirements)
    try:
        return solver.compile(task, target).packages
    except Unsolvable as failure:
        raise OutsideError(
            f"Cannot find the tools that build {package}: {' '.join(failure.detail.split())}",
            "Name the index that has them with --index-url or --find-links.",
        ) from failure
