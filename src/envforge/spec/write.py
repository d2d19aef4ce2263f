"""Writing a request back as an environment.yml, for a person to keep."""

from typing import Any

from envforge.model.request import Request
from envforge.system.credentials import redact
from envforge.system.yamlfile import dump_yaml

CONSTRAINTS_FILENAME = "constraints.fixed.txt"


def render_request(request: Request, header: str) -> str:
    dependencies: list[Any] = [spec.text for spec in request.conda]
    pip = [
        *(f"--index-url {url}" for url in filter(None, [request.index_url])),
        *(f"--extra-index-url {url}" for url in request.extra_index_urls),
        *(f"--find-links {url}" for url in request.find_links),
        *["--no-index"] * request.no_index,
        *["--pre"] * request.prereleases,
        *(f"--no-binary {name}" for name in request.no_binary),
        *(f"--only-binary {name}" for name in request.only_binary),
        *(
            "-e " * spec.editable + " --hash=".join([spec.text, *spec.hashes])
            for spec in request.pip
        ),
    ]
    if request.pip_constraints:
        pip.insert(0, f"-c {CONSTRAINTS_FILENAME}")
    if request.pip:
        dependencies += ["pip"] * all(spec.name != "pip" for spec in request.conda)
        dependencies.append({"pip": pip})
    if request.conda_constraints:
        dependencies.append({"run_constrained": [spec.text for spec in request.conda_constraints]})
    document = {
        "name": request.name,
        "channels": list(request.channels),
        "dependencies": dependencies,
        "variables": dict(request.variables),
    }
    return redact(dump_yaml({key: value for key, value in document.items() if value}, header))


def render_constraints(request: Request) -> str:
    return redact("".join(f"{spec.text}\n" for spec in request.pip_constraints))
