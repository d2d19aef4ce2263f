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
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from packaging import tags
from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

from envforge.engines.deadend import DeadEnd
from envforge.errors import InputError, OutsideError
from envforge.model.package import Package, normalize
from envforge.model.release import Release
from envforge.model.sources import Sources
from envforge.model.target import Target
from envforge.sources.indexes import package_at
from envforge.system import network
from envforge.system.cache import cache_dir
from envforge.system.files import replace_files
from envforge.system.git import HOOK_VARIABLES
from envforge.system.site_settings import export_network_settings

# The manylinux levels that `--python-platform` takes.
_GLIBC_MINORS = (17, 28, *range(31, 41))
_BUILD_BACKENDS = ("setuptools", "scikit-build-core", "meson-python", "hatchling", "pdm-backend")
_KEPT_SETTINGS = ("UV_HTTP_", "UV_INDEX_", "UV_KEYRING_PROVIDER", "UV_INSECURE_HOST")
_OUTAGE = re.compile(
    r"Failed to (fetch|download|read)|Request failed|error sending request|network was disabled"
    r"|Git operation failed|could not be queried|os error|Network connectivity is disabled"
    r"|Failed to unzip|Hash mismatch|Failed to (deserialize|initialize cache|write to)"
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


@dataclass(frozen=True)
class PipAnswer:
    packages: list[Package]
    stubs_lacking_extras: frozenset[str]
    warnings: list[str]


def compile_requirements(task: PipTask, sources: Sources, target: Target) -> PipAnswer:
    try:
        return _compile(task, sources, target)
    except OutsideError as error:
        if sources.offline or "Failed to deserialize" not in error.message:
            raise
    # uv mends most of a damaged cache itself, but not what it keeps about local files.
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
        raise _failure(messages, done.returncode)
    stubbed = {stub.name for stub in task.stubs}
    ranks = _tag_ranks(Release.parse(task.python), target)
    entries = [e for e in tomllib.loads(pylock).get("packages", ()) if e["name"] not in stubbed]
    warnings = re.findall(r"(?m)^warning: (.*(?:does not have an extra|is yanked).*)", messages)
    lacking = {name for name, _ in filter(None, map(lacking_extra, warnings))}
    packages = [
        _package(entry, ranks, task.hashes.get(entry["name"], ()), folder) for entry in entries
    ]
    return PipAnswer(packages, frozenset(lacking & stubbed), warnings)


def lacking_extra(warning: str) -> tuple[str, str] | None:
    """The project and the extra, if this warning says that the one lacks the other."""
    found = re.search(r"`([\w.-]+)[^`]*` does not have an extra named `([^`]+)`", warning)
    return (normalize(found[1]), found[2]) if found else None


def uv_environment() -> dict[str, str]:
    """Without uv's own variables, which would change the answer behind the user's back."""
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
    arguments += [f"--python-platform={_machine(target)}-manylinux_2_{minor}"]
    # Spec files are written for pip, which takes the best version across all indexes.
    arguments += ["--index-strategy=unsafe-best-match", *task.options]
    arguments += ["--offline"] * sources.offline + ["--no-index"] * sources.no_index
    if sources.exclude_newer:
        arguments.append(f"--exclude-newer={sources.exclude_newer.isoformat()}")
    return arguments


def _settings(task: PipTask, sources: Sources, folder: Path) -> str:
    """In a file, because an index's password would show in the process list."""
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
    """uv prefers what its output file already holds."""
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


def _machine(target: Target) -> str:
    return "aarch64" if target.platform == "linux-aarch64" else "x86_64"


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


def _failure(messages: str, exit_code: int) -> Exception:
    detail = messages[max(messages.find("error:"), 0) :].strip()
    is_build_failure = re.search(r"build backend returned an error|you require \S+<0\b", detail)
    if not is_build_failure and (_OUTAGE.search(detail) or exit_code not in (1, 2)):
        return OutsideError(
            "Cannot read a pip source: " + re.sub(r"\s+", " ", detail.removeprefix("error: ")),
            "Check the address, your network and proxy; --offline needs an earlier run's cache.",
            "To ignore the indexes that a file names: --override-indexes.",
        )
    return DeadEnd("pip", detail)


def projects_not_found(dead_end: DeadEnd) -> list[str]:
    return re.findall(
        r"([\w.-]+)(?:\[\S*\])? was not found in the package registry", dead_end.detail
    )


def _tag_ranks(python: Release, target: Target) -> dict[tags.Tag, int]:
    machine = _machine(target)
    aliases = {17: ["manylinux2014"], 12: ["manylinux2010"], 5: ["manylinux1"]}
    platforms = [
        f"{family}_{machine}"
        for minor in range(target.glibc.minor, 4, -1)
        for family in (f"manylinux_2_{minor}", *aliases.get(minor, ()))
    ] + [f"linux_{machine}"]
    interpreter = f"cp{python.major}{python.minor}"
    abi = interpreter + "m" * (python < (3, 8))
    ordered = [
        *tags.cpython_tags(python, [abi], platforms),
        *tags.compatible_tags(python, interpreter, platforms),
    ]
    return {tag: -rank for rank, tag in enumerate(ordered)}


def _package(
    entry: dict[str, Any], ranks: dict[tags.Tag, int], hashes: Sequence[str], folder: Path
) -> Package:
    name, version = normalize(entry["name"]), entry.get("version", "0")
    if vcs := entry.get("vcs"):
        url = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{_subdirectory(vcs)}"
        return Package(manager="pip", name=name, version=version, url=url)
    if directory := entry.get("directory"):
        url = _file_url(directory["path"], folder)
        return Package(manager="pip", name=name, version=version, url=url)

    files = [*entry.get("wheels", ()), *filter(None, [entry.get("sdist"), entry.get("archive")])]
    packages = [_file(name, version, file, folder) for file in files]
    usable = [p for p in packages if not p.is_wheel or _rank(p, ranks) is not None]
    allowed = [p for p in usable if not hashes or f"sha256:{p.sha256}" in hashes]
    if not allowed:
        fault = "has a hash that the spec lists" if usable else "fits the target"
        raise DeadEnd("pip", f"No file of {name} {version} {fault}.")
    return max(allowed, key=lambda p: (p.is_wheel, _rank(p, ranks) or ()))


def _file_url(path: str, folder: Path) -> str:
    return Path(os.path.normpath(folder / path)).as_uri()


def _file(name: str, version: str, file: dict[str, Any], folder: Path) -> Package:
    url = file.get("url") or _file_url(file["path"], folder)
    named = package_at(url) if url.endswith(".whl") else None
    return Package(
        manager="pip",
        name=name,
        version=named.version if named else version,
        url=url + _subdirectory(file),
        sha256=file.get("hashes", {}).get("sha256"),
        size=file.get("size"),
    )


def _subdirectory(location: dict[str, Any]) -> str:
    return f"#subdirectory={location['subdirectory']}" if "subdirectory" in location else ""


def _rank(wheel: Package, ranks: dict[tags.Tag, int]) -> tuple[object, ...] | None:
    if not wheel.is_wheel:
        return None
    _, version, build, wheel_tags = parse_wheel_filename(wheel.filename)
    best = max((ranks[tag] for tag in wheel_tags if tag in ranks), default=None)
    return None if best is None else (version, best, build)
