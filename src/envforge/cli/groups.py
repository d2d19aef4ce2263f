"""Flags that several commands share, each set declared once and gathered into one value."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, get_args


class Group(NamedTuple):
    """In an annotation: Typer sees the parameters of `make`, and the command gets its result."""

    make: Callable[..., object]
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    def flags(self) -> list[inspect.Parameter]:
        every = inspect.signature(self.make).parameters.values()
        return [
            p for p in every if p.name in (self.only or [p.name]) and p.name not in self.without
        ]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    groups, parameters = {}, []
    for own in inspect.signature(command).parameters.values():
        if group := next((a for a in get_args(own.annotation) if isinstance(a, Group)), None):
            groups[own.name] = group
        parameters += [p.replace(kind=p.KEYWORD_ONLY) for p in (group.flags() if group else [own])]

    @functools.wraps(command)
    def gathering(**values: Any) -> None:
        made = {
            name: group.make(**{flag.name: values.pop(flag.name) for flag in group.flags()})
            for name, group in groups.items()
        }
        command(**values, **made)

    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering
