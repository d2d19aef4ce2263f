"""The public interface of whichever envforge is imported, as plain data.

An earlier release runs this file's text in its own process, so it imports nothing from the tests.
"""

import dataclasses
import inspect
import os

import typer

from envforge import api
from envforge.cli.app import make_app


def command_line(command=None, path="envforge"):
    """One line for each command, each spelling of a flag, each choice, and each default."""
    command = command or typer.main.get_command(make_app())
    yield path
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        takes = "no value" if getattr(one, "is_flag", False) else "a value"
        names = [f"argument {arguments.index(one)}"] if one in arguments else one.opts
        for name in (*names, *one.secondary_opts):
            yield f"{path} {name} takes {takes}"
            yield from (f"{path} {name} may be {it}" for it in getattr(one.type, "choices", ()))
            if one.multiple or one.nargs == -1:
                yield f"{path} {name} may be repeated"
            if not one.required:
                yield f"{path} {name} may be left out"
            if one.default:
                yield f"{path} {name} is {getattr(one.default, 'value', one.default)} by default"
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_line(inner, f"{path} {name}")


def python_api():
    """One line for each public name, parameter, field and base class."""
    for name in api.__all__:
        yield name
        thing = getattr(api, name)
        if dataclasses.is_dataclass(thing):
            yield f"{name} is frozen: {thing.__dataclass_params__.frozen}"
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        if isinstance(thing, type) and issubclass(thing, Exception):
            public = [base.__name__ for base in thing.__mro__ if base.__name__[0] != "_"]
            yield from (f"{name} is a {base}" for base in public)
            continue
        for place, one in enumerate(inspect.signature(thing).parameters.values()):
            where = one.kind.name if one.kind is one.KEYWORD_ONLY else f"{one.kind.name} {place}"
            yield f"{name}({one.name}) is {where}"
            if one.default is not one.empty:
                yield f"{name}({one.name}) is {one.default!r} by default"


def api_answers(url):
    """What each function returns or raises. `url` has the tests' channel and index."""
    sources = api.Sources(
        channels=[f"{url}/channel"], override_channels=True, index_url=f"{url}/index"
    )
    h100, said = api.Target(gpus=["h100"], driver="535.104.05"), []
    resolved = api.resolve(
        "pytorch=2.3",
        pip=["fast-ops"],
        target=h100,
        sources=sources,
        output="made",
        fix=True,
        progress=said.append,
    )
    answers = {
        "detect": api.detect("GPU 0: Tesla V100-SXM2-16GB (UUID: GPU-0)"),
        "resolve": resolved,
        "check": api.check(resolved.locks[0].path, target=api.Target(gpus=["b200"], cuda="12.8")),
    }
    answers = {name: _plain(answer) for name, answer in answers.items()}
    for name, call in {
        "refused": lambda: api.resolve("pytorch=2.3", target=h100, sources=sources),
        "bad input": lambda: api.check("missing.lock"),
    }.items():
        try:
            call()
        except api.EnvforgeError as error:
            kinds = [base.__name__ for base in type(error).__mro__ if base.__name__ in api.__all__]
            answers[name] = {"kind": kinds[0], "message": error.message, "hints": error.hints}
    return answers | {"progress": said}


def _plain(value):
    if dataclasses.is_dataclass(value):
        fields = {name: _plain(inner) for name, inner in vars(value).items()}
        return {f"is {type(value).__name__}": True, **fields}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return {"path": os.fspath(value)} if isinstance(value, os.PathLike) else value
