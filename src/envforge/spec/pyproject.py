"""pyproject.toml's standard tables and uv's. Poetry's and pixi's go to their own readers."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envforge.model.request import Origin
from envforge.spec.draft import Draft
from envforge.spec.pixi import read_pixi
from envforge.spec.poetry import read_poetry
from envforge.spec.requirements_txt import Place, include
from envforge.spec.toml_file import Table, TomlFile, all_markers

_TABLE = re.compile(r"^\[(?:project|workspace|build-system|tool\.[\w.-]+)\]", re.MULTILINE)


def read_if_toml(draft: Draft, path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    is_toml = suffix == ".toml" or (suffix not in (".yml", ".yaml") and bool(_TABLE.search(text)))
    if is_toml:
        _read_toml(draft, path, text)
    return is_toml


def _read_toml(draft: Draft, path: Path, text: str) -> None:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        draft.error(
            Origin(str(path), int(line[1]) if line else None),
            f"not valid TOML: {error}",
            "Check the quotes, commas and brackets there and on the line before.",
        )
        return
    file = TomlFile(draft, path, text)
    project, tools = file.table(document, "project"), file.table(document, "tool")
    if "workspace" in document or "channels" in project:
        read_pixi(file, document, "")
        return
    if not (project or tools.keys() & {"poetry", "pixi"} or "dependency-groups" in document):
        draft.error(
            Origin(str(path)),
            "the file has no [project] table, so it lists no dependencies",
            "If they are in setup.py or setup.cfg, give the project itself: `--pip ./FOLDER`.",
        )
        return
    _read_project(file, project, tools)
    _report_optional(file, project, "optional-dependencies")
    _report_optional(file, document, "dependency-groups")
    _read_uv(file, file.table(tools, "uv"))
    read_poetry(file, file.table(tools, "poetry"))
    read_pixi(file, file.table(tools, "pixi"), "tool.pixi")
    file.report_unread(tools, "tool", "conda-lock")
    file.report_unread(file.table(tools, "pdm"), "tool.pdm", "source", "dev-dependencies")
    file.report_unread(file.table(tools, "hatch"), "tool.hatch", "envs")


def _read_project(file: TomlFile, project: Table, tools: Table) -> None:
    draft = file.draft
    draft.name = draft.name or file.string(project, "name") or None
    if python := file.string(project, "requires-python"):
        draft.add_conda(f"python {python}", file.at("requires-python"), constraint=True)
    sources = file.table(tools, "uv", "sources")
    sources = {canonicalize_name(name): source for name, source in sources.items()}
    for text in file.strings(project, "dependencies"):
        origin = file.at("project", "dependencies", text.partition('"')[0])
        for line in _with_sources(file, text, sources, origin):
            file.add_pip(line, origin)
    for misspelt in project.keys() & {"dependency", "dependancies", "requires", "install_requires"}:
        draft.error(file.at(misspelt), f"`{misspelt}` is not read", "Did you mean `dependencies`?")
    if "dependencies" in file.strings(project, "dynamic") and "poetry" not in tools:
        _read_dynamic(file, tools)


def _read_dynamic(file: TomlFile, tools: Table) -> None:
    table = file.table(tools, "setuptools", "dynamic", "dependencies")
    names = [table["file"]] if isinstance(table.get("file"), str) else file.strings(table, "file")
    if not names:
        file.draft.error(
            file.at("dynamic"),
            "the dependencies are dynamic: only building the project would tell them",
            "Give its requirements file, or the project itself: `--pip ./FOLDER`.",
        )
    for name in names:
        with file.draft.reporting(file.at("dynamic", name)):
            include(file.draft, name, Place(file.path.parent, file.path.parent))


def _with_sources(file: TomlFile, text: str, sources: Table, origin: Origin) -> list[str]:
    """`text`, pointed at the places that uv's `sources` give for it."""
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        return [text]
    name = canonicalize_name(requirement.name)
    if name not in sources:
        return [text]
    listed = [sources[name]] if isinstance(sources[name], dict) else file.items(sources, name, dict)
    if all(entry.keys() & {"git", "url", "path"} and "extra" not in entry for entry in listed):
        return [
            file.requirement_line(
                name,
                entry | {"extras": sorted(requirement.extras)},
                "",
                all_markers(str(requirement.marker or ""), file.string(entry, "marker")),
            )
            for entry in listed
        ] or [text]
    file.draft.warn(origin, f"uv's source for {name} is not applied: every index is searched")
    return [text]


def _read_uv(file: TomlFile, uv: Table) -> None:
    for text in file.strings(uv, "constraint-dependencies"):
        file.add_pip(text, file.at("constraint-dependencies", text), constraint=True)
    origin = file.at("tool", "uv")
    extras, links = file.strings(uv, "extra-index-url"), file.strings(uv, "find-links")
    file.add_sources(origin, file.string(uv, "index-url"), extras, links)
    for index in file.items(uv, "index", dict):
        url = file.string(index, "url")
        if index.get("format") == "flat":
            file.add_sources(origin, links=[url])
        elif index.get("default"):
            file.add_sources(origin, index=url)
        else:
            file.add_sources(origin, extras=[url])
    file.report_unread(uv, "tool.uv", "override-dependencies", "dev-dependencies", "workspace")


def _report_optional(file: TomlFile, parent: Table, key: str) -> None:
    if groups := file.table(parent, key):
        file.draft.warn(
            file.at(key),
            f"the {key} are left out: {', '.join(groups)}",
            "Add the packages that you need with --pip.",
        )
