"""pip packages that come as source: their project folders, and the tools that build them."""

import hashlib
import json
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from uv import find_uv_bin

from envforge.engines.deadend import DeadEnd
from envforge.engines.uv import PipTask, compile_requirements, uv_environment
from envforge.errors import InputError, OutsideError
from envforge.install import programs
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
from envforge.system.network import local_path, redact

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
        parts += [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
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
    waiting = [package]
    store.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=store.root) as name:
        while waiting:
            source = waiting.pop()
            folder = project_folder(source, store, Path(name))
            system = _build_system(source, folder)
            hook = "editable" if source.name in lock.editable else "wheel"
            try:
                more = _ask_backend(system, hook, folder, sources, Path(name))
            except OutsideError as error:
                more = []
                warn(f"Building {source} offline may lack a tool: {error.message}")
            for tool in _resolve(source, [*system.requires, *more], lock, sources):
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


def _ask_backend(
    system: _BuildSystem, hook: str, folder: Path, sources: Sources, scratch: Path
) -> list[str]:
    """What a backend adds at run time, such as cmake. Our Python stands in for the lock's."""
    answer, listed = scratch / "answer.json", scratch / "requires.txt"
    listed.write_text("\n".join(system.requires), encoding="utf-8")
    command: list[str | Path] = [find_uv_bin(), "run", "--no-project", "--isolated", "--quiet"]
    command += [*uv_options(sources, scratch), f"--python={sys.executable}"]
    command += [f"--with-requirements={listed}", "python", "-I", "-c", _ASK_BACKEND]
    command += [system.backend, f"get_requires_for_build_{hook}", answer]
    command += [folder / path for path in system.backend_path]
    done = programs.run(command, uv_environment(), folder)
    if done.code:
        raise OutsideError(f"its build backend could not say what it needs:{done.tail}")
    return list(json.loads(answer.read_bytes()))


def _resolve(
    package: Package, requirements: Sequence[str], lock: Lock, sources: Sources
) -> list[Package]:
    if not requirements:
        return []
    target = lock.target or Target(
        gpus=(), cuda=None, glibc=_OLDEST_GLIBC, platform=Platform(lock.platform)
    )
    task = PipTask(python=python_abi(lock.packages).rstrip("t"), requirements=requirements)
    try:
        return compile_requirements(task, sources, target).packages
    except DeadEnd as dead_end:
        raise OutsideError(
            f"Cannot find the tools that build {package}: {' '.join(dead_end.detail.split())}",
            "Name the index that has them with --index-url or --find-links.",
        ) from dead_end


def uv_options(sources: Sources, scratch: Path, *local_folders: Path) -> list[str]:
    """Indexes go in a file, because a password would show in the process list."""
    settings: dict[str, object] = {"find-links": [folder.as_uri() for folder in local_folders]}
    if not sources.offline:
        settings["find-links"] = [*(f.as_uri() for f in local_folders), *sources.find_links]
        index_url, settings["extra-index-url"] = sources.index_urls()
        settings |= {"index-url": index_url} if index_url else {}
    settings["no-index"] = sources.no_index or sources.offline
    path = scratch / "uv.toml"
    path.touch(mode=0o600)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
    path.write_text("\n".join(lines), encoding="utf-8")
    options = [f"--config-file={path}", "--index-strategy=unsafe-best-match", "--no-sources"]
    return [*options, "--system-certs", "--no-python-downloads", *["--offline"] * sources.offline]
