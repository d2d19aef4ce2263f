"""`envforge lint`: what spec files say, and what is wrong with them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envforge.cli import console
from envforge.errors import InputError

if TYPE_CHECKING:
    from envforge.model.request import PipRequirement, Request


def lint(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="environment.yml, requirements.txt, a conda list, pyproject.toml or pixi.toml.",
        ),
    ],
    platform: Annotated[
        str, typer.Option(help="The platform that selectors are evaluated for.")
    ] = "linux-64",
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Show what spec files say and what is wrong with them, without the network.

    Several files are merged, as `resolve` merges them. Exits 2 if there is an error.

    \b
    Example:
      envforge lint environment.yml requirements.txt
    """
    from envforge.spec.load import load_request

    request = load_request(files, platform=platform)
    understood = _understood(request)
    errors = sum(problem.severity == "error" for problem in request.problems)
    if as_json:
        console.print_json({"ok": not errors, **understood, "problems": _problems(request)})
    else:
        _print_understood(understood)
    for problem in request.problems:
        console.progress(f"{problem.severity}: {problem}")
        if problem.hint:
            console.progress(f"  -> {problem.hint}")
    if errors:
        raise typer.Exit(InputError.exit_code)


def _understood(request: "Request") -> dict[str, Any]:
    from envforge.system.credentials import is_secret_setting, mask

    def shown(*texts: str) -> list[str]:
        return [mask(text, request.expanded) for text in texts]

    return {
        "name": request.name,
        "channels": shown(*request.channels),
        "conda": shown(*(spec.text for spec in request.conda)),
        "conda_constraints": shown(*(spec.text for spec in request.conda_constraints)),
        "pip": shown(*map(_pip_line, request.pip)),
        "pip_constraints": shown(*map(_pip_line, request.pip_constraints)),
        "index_url": request.index_url and shown(request.index_url)[0],
        "extra_index_urls": shown(*request.extra_index_urls),
        "find_links": shown(*request.find_links),
        "no_index": request.no_index,
        "prereleases": request.prereleases,
        "no_binary": list(request.no_binary),
        "only_binary": list(request.only_binary),
        "variables": {
            name: "****" if is_secret_setting(name, value) else shown(value)[0]
            for name, value in request.variables
        },
        "foreign_platform": request.foreign_platform,
        "skipped": shown(*(f"{one.origin}: {one.text} ({one.reason})" for one in request.skipped)),
    }


def _pip_line(requirement: "PipRequirement") -> str:
    return f"-e {requirement.text}" if requirement.editable else requirement.text


def _problems(request: "Request") -> list[dict[str, object]]:
    return [
        {
            "severity": problem.severity,
            "file": problem.origin.source,
            "line": problem.origin.line,
            "message": problem.message,
            "hint": problem.hint,
        }
        for problem in request.problems
    ]


def _print_understood(understood: dict[str, Any]) -> None:
    for key, value in understood.items():
        title = key.replace("_", " ")
        if isinstance(value, dict):
            value = [f"{name}={text}" for name, text in value.items()]
        if value and isinstance(value, list):
            typer.echo("\n  ".join([f"{title} ({len(value)}):", *value]))
        elif value:
            typer.echo(f"{title}: {'yes' if value is True else value}")
