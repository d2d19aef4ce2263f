"""What the names in a spec give away, from data/spec_hints.toml."""

from functools import cache
from typing import Literal

from envforge.data import Facts, read_facts

System = Literal["linux", "osx", "win"]


class SpecHints(Facts, frozen=True):
    retired_channels: dict[str, str]  # what became of each
    names: dict[str, str]  # conda's name for a project, and pip's
    not_for_pip: dict[str, str]  # what to write instead
    system_packages: dict[System, tuple[str, ...]]
    usual_packages: dict[System, tuple[str, ...]]
    platform_marks: dict[str, tuple[str, ...]]


@cache
def spec_hints() -> SpecHints:
    return read_facts("spec_hints", SpecHints)
