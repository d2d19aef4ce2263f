"""Reading a recipe's TOML file. Every fault names the file and the key."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast, get_args

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.build.recipe import TRAITS, GpuCode, Patch, Recipe, RecipeSource, Settings, System
from envforge.errors import InputError
from envforge.system.files import read_text
from envforge.system.network import redact

FORMAT_VERSION = 1

T = TypeVar("T")
Check = Callable[[str], object]  # raises ValueError

_KINDS = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_HINT = "Correct the recipe; docs/recipes.md describes the format."


def read_recipe(path: Path) -> Recipe:
    try:
        table = _Table(tomllib.loads(read_text(path)), path)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", _HINT) from error
    if (found := table.value("format", int)) != FORMAT_VERSION:
        raise InputError(
            f"{path} is in recipe format {found}; this envforge reads format {FORMAT_VERSION}.",
            "Update envforge, or rewrite the recipe as docs/recipes.md describes.",
        )
    recipe = Recipe(
        name=canonicalize_name(table.text("name", check=_name)),
        aliases=tuple(map(canonicalize_name, table.texts("aliases", _name))),
        system=cast(System, table.text("system", "pip", _one_of(get_args(System)))),
        needs_torch=table.value("needs_torch", bool, True),
        torch=table.text("torch", "", SpecifierSet),
        versions=table.text("versions", "", SpecifierSet),
        dependencies=table.texts("requires", Requirement),
        after=tuple(map(canonicalize_name, table.texts("after", _name))),
        tools=table.texts("tools", _conda_spec),
        cuda_tools=table.texts("cuda_tools", _conda_spec),
        links=tuple(map(canonicalize_name, table.texts("links", _name))),
        sources=tuple(map(_source, table.tables("sources"))),
        patches=tuple(map(_patch, table.tables("patches"))),
        settings=tuple(map(_settings, table.tables("settings"))),
        gpu_code=cast(GpuCode, table.text("gpu_code", "required", _one_of(get_args(GpuCode)))),
        memory_per_job_mb=table.count("memory_per_job_mb", 3000),
        imports=table.texts("imports", _module) if "imports" in table.raw else None,
        smoke_test=table.text("smoke_test", "", _python),
    )
    table.reject_other_keys()
    if recipe.system != "cmake" and any(settings.commands for settings in recipe.settings):
        raise table.fault("settings.commands", 'needs system = "cmake"')
    elsewhere = [(s.env, s.options) for s in recipe.settings], [p.replace for p in recipe.patches]
    if "@STAGE@" in repr(elsewhere):
        raise table.fault("settings", "or patches: only commands can use @STAGE@")
    return recipe


class _Table:
    def __init__(self, raw: dict[str, Any], path: Path, place: str = "") -> None:
        self.raw = raw
        self._path = path
        self._place = place
        self._known: list[str] = []

    def fault(self, key: str, problem: str) -> InputError:
        return InputError(f"{self._path}: {self._place}{key} {redact(problem)}.", _HINT)

    def value(self, key: str, kind: type[T], default: T | None = None) -> T:
        self._known.append(key)
        if key not in self.raw and default is None:
            raise self.fault(key, "is missing")
        return self._typed(key, self.raw.get(key, default), kind)

    def count(self, key: str, default: int) -> int:
        if (number := self.value(key, int, default)) < 1:
            raise self.fault(key, "must be 1 or more")
        return number

    def text(self, key: str, default: str | None = None, check: Check = str) -> str:
        text = self.value(key, str, default)
        return self.checked(key, text, check) if key in self.raw else text

    def texts(self, key: str, check: Check = str) -> tuple[str, ...]:
        return tuple(self.checked(key, item, check) for item in self.value(key, list, []))

    def tables(self, key: str) -> Iterator["_Table"]:
        for number, item in enumerate(self.value(key, list, []), 1):
            table = _Table(self._typed(key, item, dict), self._path, f"{key}[{number}].")
            yield table
            table.reject_other_keys()

    def checked(self, key: str, item: object, check: Check = str) -> str:
        text = self._typed(key, item, str)
        if "\0" in text:
            raise self.fault(key, "holds a NUL character")
        try:
            check(text)
        except ValueError as error:
            raise self.fault(key, f"cannot be {text[:60]!r}: {error}".splitlines()[0]) from error
        return text

    def reject_other_keys(self) -> None:
        for key in sorted(self.raw.keys() - set(self._known)):
            close = difflib.get_close_matches(key, self._known, 1)
            raise self.fault(
                key, f"is unknown; the nearest is {close[0]}" if close else "is unknown"
            )

    def _typed(self, key: str, item: object, kind: type[T]) -> T:
        if type(item) is not kind:
            raise self.fault(key, f"has {item!r} where {_KINDS[kind]} belongs")
        return item


def _source(table: _Table) -> RecipeSource:
    source = RecipeSource(
        version=table.text("version", check=Version),
        url=table.text("url", check=_shaped(r"(git\+)?(https?|ssh|file)://\S+", "a URL")),
        sha256=table.text("sha256", "", _shaped("[0-9a-f]{64}", "64 hex digits")) or None,
        commit=table.text("commit", "", _shaped("[0-9a-f]{40}", "40 hex digits")) or None,
        torch=table.text("torch", "", SpecifierSet) or None,
    )
    if bool(source.sha256) == bool(source.commit):
        raise table.fault("url", "needs either sha256, for an archive, or commit, for git")
    return source


def _patch(table: _Table) -> Patch:
    return Patch(
        versions=table.text("versions", "", SpecifierSet),
        when=table.texts("when", _one_of(TRAITS)),
        why=table.text("why"),
        file=table.text("file", check=_inner_path),
        find=table.text("find", check=_shaped(r"(?s).+", "some text")),
        replace=table.text("replace"),
        count=table.count("count", 1),
    )


def _settings(table: _Table) -> Settings:
    variable = _shaped(r"[A-Z][A-Za-z0-9_]*", "a variable's name that starts with a capital")
    commands = table.value("commands", list, [])
    if not all(isinstance(command, list) and command for command in commands):
        raise table.fault("commands", "must hold lists, each a program and its arguments")
    return Settings(
        versions=table.text("versions", "", SpecifierSet),
        when=table.texts("when", _one_of(TRAITS)),
        env=tuple(
            (table.checked("env", name, variable), table.checked(f"env.{name}", value))
            for name, value in table.value("env", dict, {}).items()
        ),
        options=table.texts("options"),
        commands=tuple(
            tuple(table.checked("commands", word) for word in command) for command in commands
        ),
    )


def _shaped(pattern: str, wanted: str) -> Check:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {wanted}")

    return check


def _one_of(choices: Sequence[str]) -> Check:
    return _shaped("|".join(map(re.escape, choices)), f"one of {', '.join(choices)}")


_name = _shaped(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", "a package's name")
_module = _shaped(r"\w+(\.\w+)*", "a module's name")
_conda_spec = _shaped(r"\w[\w.-]*([ <>=!~][^\n]*)?", "a conda spec such as 'cmake >=3.28'")


def _inner_path(text: str) -> None:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a path inside the source")


def _python(text: str) -> None:
    try:
        compile(text, "smoke_test", "exec")
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno} is not Python: {error.msg}") from error
