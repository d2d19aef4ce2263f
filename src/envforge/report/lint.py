"""A request as `lint` shows it."""

from typing import Any

from envforge.model.request import PipRequirement, Request
from envforge.system.credentials import is_secret_setting, mask


def as_json(request: Request) -> dict[str, Any]:
    problems = [
        {
            "severity": problem.severity,
            "file": problem.origin.source,
            "line": problem.origin.line,
            "message": problem.message,
            "hint": problem.hint,
        }
        for problem in request.problems
    ]
    return {"ok": not request.errors, **_understood(request), "problems": problems}


def as_text(request: Request) -> str:
    lines = []
    for key, value in _understood(request).items():
        title = key.replace("_", " ")
        if isinstance(value, dict):
            value = [f"{name}={text}" for name, text in value.items()]
        if value and isinstance(value, list):
            lines.append("\n  ".join([f"{title} ({len(value)}):", *value]))
        elif value:
            lines.append(f"{title}: {'yes' if value is True else value}")
    return "\n".join(lines)


def _understood(request: Request) -> dict[str, Any]:
    """What the files ask for, with secrets masked."""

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


def _pip_line(requirement: PipRequirement) -> str:
    return f"-e {requirement.text}" if requirement.editable else requirement.text
