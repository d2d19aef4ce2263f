"""Facts that age. Each file names its sources, and is parsed into a type that checks it."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

DATA_DIR = Path(__file__).parent


class Facts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of a data file's schema, and of the tables in it.

    A field may have any type that msgspec knows, or a class of ours with a `parse` method.
    """


_T = TypeVar("_T")


def read_facts(name: str, schema: type[_T]) -> _T:
    """The file data/NAME.toml. Callers cache the result."""
    document = tomllib.loads((DATA_DIR / f"{name}.toml").read_text(encoding="utf-8"))
    try:
        return msgspec.convert(document, schema, dec_hook=_parse, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"data/{name}.toml is not valid: {error}") from error


def _parse(kind: Any, value: Any) -> Any:
    return kind.parse(value)
