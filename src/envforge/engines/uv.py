"""The pip adapter: uv resolves for a machine that is not there. Its formats stay in here."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

from envforge.engines.failures import MissingExtra, NeedsBuild, NoUsableFile, Unsolvable, Yanked
from envforge.engines.uv_messages import DamagedCache, read_failure, read_warnings
from envforge.errors import InputError
from envforge.model.package import Package, normalize
from envforge.model.release import Release
from envforge.model.sources import Sources
from envforge.model.target import Target
from envforge.system import network
from envforge.system.cache import cache_dir
from envforge.system.files import replace_files
from envforge.system.git import HOOK_VARIABLES
from envforge.system.site_settings import export_network_settings

# The manylinux levels that `--python-platform` takes.
_GLIBC_MINORS = (17, 28, *range(31, 41))
_BUILD_BACKENDS = ("setuptools", "scikit-build-core", "meson-python", "hatchling", "pdm-backend")
_KEPT_SETTINGS = ("UV_HTTP_", "UV_INDEX_", "UV_KEYRING_PROVIDER", "UV_INSECURE_HOST")
_UNNAMED = re.compile(
    r"(?:-e )?(?P<place>(?:/|[\w+]+://)[^\s\[]+)(?P<extras>\[.*?\])?(?P<marker>.*)"
)


@dataclass(frozen=True)
class Stub:
    """Stands for a project that conda installs, so that uv fits the rest around it."""

    name: str
    version: str
    extra_requirements: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class PipTask:
    python: str
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    stubs: Sequence[Stub] = ()
    offered: Sequence[Package] = ()  # files to choose from, besides the sources' own
    preferred: Sequence[Package] = ()  # kept where they still fit
    options: Sequence[str] = ()
    may_build: bool = False  # whether uv may run a source release's build to learn its metadata
    hashes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The requirements of source releases whose setup.py must not be run, by name and version.
    declared: Mapping[tuple[str, str | None], Sequence[str]] = field(default_factory=dict)
    # The projects behind bare URLs and paths, which uv would build just to learn their names.
    names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PipAnswer:
    packages: list[Package]  # without the stubs
    warnings: Sequence[MissingExtra | Yanked] = ()


class Uv:
    """uv, resolving from one set of sources."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._answers: dict[str, PipAnswer | Unsolvable] = {}

    def compile(self, task: PipTask, target: Target) -> PipAnswer:
        """Raises Unsolvable.

        Answers are remembered: explanations, repairs and other targets repeat many questions.
        """
        key = repr((task, target.platform, target.glibc))
        if key not in self._answers:
            if task.may_build:  # what it builds may be what an earlier task lacked
                known = self._answers.items()
                self._answers = {k: a for k, a in known if not isinstance(a, NeedsBuild)}
            try:
                self._answers[key] = compile_requirements(task, self._sources, target)
            except Unsolvable as failure:
                self._answers[key] = failure
        answer = self._answers[key]
        if isinstance(answer, Unsolvable):
            raise answer
        return answer


def compile_requirements(task: PipTask, sources: Sources, target: Target) -> PipAnswer:
    task = replace(task, requirements=[_with_name(line, task.names) for line in task.requirements])
    try:
        return _compile(task, sources, target)
    except DamagedCache:
        if sources.offline:
            raise
    clean = [find_uv_bin(), "cache", "clean", "--no-config"]
    subprocess.run(clean, env=uv_environment(), capture_output=True, check=False)
    return _compile(task, sources, target)


def _compile(task: PipTask, sources: Sources, target: Target) -> PipAnswer:
    with tempfile.TemporaryDirectory(prefix="envforge-") as name:
        folder = Path(name).resolve()
        stubs = [f"{stub.name} @ {_stub_wheel(stub).as_uri()}" for stub in task.stubs]
        (folder / "in.txt").write_text("\n".join(task.requirements), encoding="utf-8")
        (folder / "limits.txt").write_text("\n".join([*task.constraints, *stubs, ""]), "utf-8")
        barred = () if task.may_build else _BUILD_BACKENDS
        (folder / "backends.txt").write_text("".join(f"{name}<0\n" for name in barred))
        (folder / "uv.toml").write_text(_settings(task, sources, folder), encoding="utf-8")
        (folder / "pylock.toml").write_text(_preferences(task.preferred), encoding="utf-8")
        done = subprocess.run(
            [find_uv_bin(), "pip", "compile", *_arguments(task, sources, target)],
            cwd=folder,
            env=uv_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        pylock = (folder / "pylock.toml").read_text(encoding="utf-8")
    messages = _tidy(done.stderr, task)
    if done.returncode:
        raise read_failure(messages, done.returncode, _unnamed_urls(task))
    stubbed = {stub.name for stub in task.stubs}
    entries = [e for e in tomllib.loads(pylock).get("packages", ()) if e["name"] not in stubbed]
    packages = [_package(entry, task, target, folder) for entry in entries]
    return PipAnswer(packages, list(read_warnings(messages)))


def _unnamed_urls(task: PipTask) -> list[str]:
    return [_url(found) for line in task.requirements if (found := _UNNAMED.match(line))]


def _url(unnamed: re.Match[str]) -> str:
    return re.sub(r"^/", "file:///", unnamed["place"])


def _with_name(line: str, names: Mapping[str, str]) -> str:
    found = _UNNAMED.match(line)
    if not (found and (name := names.get(_url(found)))):
        return line
    return f"{name}{found['extras'] or ''} @ {_url(found)}{found['marker']}"


def uv_environment() -> dict[str, str]:
    """The variables to run uv with, less those of its own that would change its answer."""
    export_network_settings()
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UV_", *HOOK_VARIABLES))
        or (name.startswith(_KEPT_SETTINGS) and name != "UV_INDEX_URL")
    }
    fixed = {"UV_CACHE_DIR": str(cache_dir("uv")), "NO_COLOR": "1", "UV_NO_WRAP": "1"}
    defaults = {"GIT_TERMINAL_PROMPT": "0", "UV_HTTP_TIMEOUT": str(network.timeout_seconds())}
    defaults["UV_HTTP_RETRIES"] = str(network.retries())
    return {**defaults, **kept, **fixed}


def _arguments(task: PipTask, sources: Sources, target: Target) -> list[str]:
    minor = max((m for m in _GLIBC_MINORS if m <= target.glibc.minor), default=None)
    if minor is None:
        raise InputError(
            f"pip packages cannot be locked for glibc {target.glibc}.",
            "Use a target with glibc 2.17 or newer.",
        )
    arguments = ["in.txt", "--constraints=limits.txt", "--config-file=uv.toml", "--no-header"]
    arguments += [
        "--output-file=pylock.toml",
        "--generate-hashes",
        "--no-sources",
        "--system-certs",
    ]
    arguments += [] if task.may_build else ["--build-constraints=backends.txt"]
    arguments += [f"--python={sys.executable}", "--no-python-downloads"]
    arguments += [f"--python-version={task.python}"]
    arguments += [f"--python-platform={target.platform.machine}-manylinux_2_{minor}"]
    # Spec files are written for pip, which takes the best version across all indexes.
    arguments += ["--index-strategy=unsafe-best-match", *task.options]
    arguments += ["--offline"] * sources.offline + ["--no-index"] * sources.no_index
    if sources.exclude_newer:
        arguments.append(f"--exclude-newer={sources.exclude_newer.isoformat()}")
    return arguments


def _settings(task: PipTask, sources: Sources, folder: Path) -> str:
    """The text of uv.toml. As an argument, an index's password would show in the process list."""
    find_links = list(sources.find_links)
    if task.offered:
        (folder / "offered.html").write_text(_links_page(task.offered), encoding="utf-8")
        find_links.append((folder / "offered.html").as_uri())
    lines = [f"find-links = {_toml(find_links)}"]
    main, extras = sources.index_urls()
    lines += [f"extra-index-url = {_toml(extras)}"]
    lines += [f"index-url = {_toml(main)}"] if main else []
    for (name, version), requirements in task.declared.items():
        lines += ["[[dependency-metadata]]", f"name = {_toml(name)}"]
        lines += [f"version = {_toml(version)}"] if version else []
        lines += [f"requires-dist = {_toml(requirements)}"]
    return "\n".join(lines)


def _preferences(packages: Sequence[Package]) -> str:
    """A pylock.toml of these versions: uv prefers what its output file already holds."""
    lines = ['lock-version = "1.0"', 'created-by = "envforge"']
    for package in packages:
        lines += ["[[packages]]", f"name = {_toml(package.name)}"]
        lines += [f"version = {_toml(package.version)}"]
    return "\n".join(lines if packages else [*lines, "packages = []"])


def _toml(value: str | Sequence[str]) -> str:
    return json.dumps(value if isinstance(value, str) else list(value), ensure_ascii=False)


def _links_page(packages: Sequence[Package]) -> str:
    links = ((p.url + (f"#sha256={p.sha256}" if p.sha256 else ""), p.filename) for p in packages)
    return "".join(f'<a href="{escape(url)}">{escape(name)}</a>\n' for url, name in links)


def _stub_wheel(stub: Stub) -> Path:
    stem = f"{stub.name.replace('-', '_')}-{stub.version}"
    extras = {extra for text in stub.extra_requirements for extra in _extras_in(text)}
    metadata = "".join(
        [
            f"Metadata-Version: 2.1\nName: {stub.name}\nVersion: {stub.version}\n",
            *(f"Provides-Extra: {extra}\n" for extra in sorted(extras)),
            *(f"Requires-Dist: {text}\n" for text in stub.extra_requirements),
        ]
    )
    digest = hashlib.sha256(metadata.encode()).hexdigest()[:16]
    path = cache_dir("stubs", digest, f"{stem}-py3-none-any.whl")
    files = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n", "RECORD": ""}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/{name}"), text)
    if not path.exists() or path.read_bytes() != buffer.getvalue():
        replace_files({path: buffer.getvalue()})
    return path


def _extras_in(requirement: str) -> list[str]:
    return re.findall(r"""extra\s*==\s*['"]([^'"]+)""", requirement)


def _tidy(stderr: str, task: PipTask) -> str:
    text = network.redact(stderr)
    for stub in task.stubs:
        text = text.replace(f"{stub.name} @ {_stub_wheel(stub).as_uri()}", stub.name)
    return text


def _package(entry: dict[str, Any], task: PipTask, target: Target, folder: Path) -> Package:
    name, version = normalize(entry["name"]), entry.get("version", "0")
    if vcs := entry.get("vcs"):
        url = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{_subdirectory(vcs)}"
        return Package(manager="pip", name=name, version=version, url=url)
    if directory := entry.get("directory"):
        url = _file_url(directory["path"], folder)
        return Package(manager="pip", name=name, version=version, url=url)

    files = [*entry.get("wheels", ()), *filter(None, [entry.get("sdist"), entry.get("archive")])]
    packages = [_file(name, version, file, folder) for file in files]
    python, hashes = Release.parse(task.python), task.hashes.get(name)
    ranks = {p: target.platform.wheel_rank(p.filename, python, target.glibc) for p in packages}
    usable = [p for p in packages if not p.is_wheel or ranks[p] is not None]
    allowed = [p for p in usable if not hashes or f"sha256:{p.sha256}" in hashes]
    if not allowed:
        fault = "has a hash that the spec lists" if usable else "fits the target"
        raise NoUsableFile("pip", f"No file of {name} {version} {fault}.", frozenset([name]))

    def merit(wheel: Package) -> tuple[object, ...]:
        _, version, build, _ = parse_wheel_filename(wheel.filename)
        return version, ranks[wheel], build

    return max((file for file in allowed if file.is_wheel), key=merit, default=allowed[0])


def _file_url(path: str, folder: Path) -> str:
    return Path(os.path.normpath(folder / path)).as_uri()


def _file(name: str, version: str, file: dict[str, Any], folder: Path) -> Package:
    url = file.get("url") or _file_url(file["path"], folder)
    if url.endswith(".whl"):  # an entry for 2.9.0 may list the wheels of 2.9.0+cu126
        version = str(parse_wheel_filename(unquote(url.rpartition("/")[2]))[1])
    return Package(
        manager="pip",
        name=name,
        version=version,
        url=url + _subdirectory(file),
        sha256=file.get("hashes", {}).get("sha256"),
        size=file.get("size"),
    )


def _subdirectory(location: dict[str, Any]) -> str:
    return f"#subdirectory={location['subdirectory']}" if "subdirectory" in location else ""
