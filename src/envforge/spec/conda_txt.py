"""conda specs in a text file: written by hand, or by `conda list` in any of its forms."""

import re
from collections.abc import Callable
from pathlib import Path

from envforge.errors import InputError
from envforge.model.request import Origin
from envforge.spec.conda_spec import parse_conda_spec, pin_of_url
from envforge.spec.draft import Draft
from envforge.spec.pip_spec import parse_pip_requirement
from envforge.spec.requirements_txt import logical_lines

_HEADER = re.compile(r"^(?:@EXPLICIT\s*$|#\s*\$ conda create --name)", re.MULTILINE | re.IGNORECASE)
_TABLE_HEADER = re.compile(r"^#\s*Name\s+Version\s+Build", re.MULTILINE | re.IGNORECASE)
_CONDA_IN_NAME = re.compile(r"(?<!non[-_])(?<!no[-_])(?<!not[-_])(?:conda(?!ry)|mamba(?![-_]?ssm))")
_LINES_TO_JUDGE_BY = 500


def read_if_conda(draft: Draft, path: Path, text: str) -> bool:
    """Read the file if it holds conda specs. Many lines suit pip as well, so it takes evidence."""
    lines = list(logical_lines(text))
    is_table = bool(_TABLE_HEADER.search(text))
    if not is_table and not _HEADER.search(text):
        reason = _evidence(path, [line for _, line in lines[:_LINES_TO_JUDGE_BY]])
        if reason is None:
            return False
        draft.warn(
            Origin(str(path)),
            f"read as conda specs, since {reason}",
            "To have pip read it, include it from another requirements file with -r.",
        )
    for number, line in lines:
        origin = Origin(str(path), number)
        if line.upper() == "@EXPLICIT":
            draft.warn(
                origin,
                "each URL is read as a pin of channel, version and build; checksums are not kept",
            )
        else:
            draft.add_conda(_from_row(line) if is_table else line, origin)
    return True


def _from_row(row: str) -> str:
    """A row of `conda list`'s table as a spec."""
    columns = row.split()
    if len(columns) not in (3, 4):
        return row
    spec = "=".join(columns[:3])
    channel = columns[3] if len(columns) == 4 else "pypi"
    return spec if channel in ("pypi", "<develop>", "<unknown>") else f"{channel}::{spec}"


def _evidence(path: Path, lines: list[str]) -> str | None:
    """Why the lines are taken for conda's and not pip's; None if they are not."""
    conda_only, pip_only = [], []
    for line in lines:
        if pin_of_url(line):
            conda_only.append(line)
        elif _parses(parse_pip_requirement, line) or line.startswith("-"):
            if re.search(r"^-|[\[;@/+]|^torch\b(?![-_])", line, re.IGNORECASE):
                pip_only.append(line)
        elif _parses(parse_conda_spec, line):
            conda_only.append(line)
    if _CONDA_IN_NAME.search(path.name.lower()) and len(pip_only) <= len(conda_only):
        return "its name says so"
    # One `numpy=1.26` among pip's pins is a slip, not a conda file.
    unmistakable = [line for line in conda_only if re.search(r"::|://|=[^=,<>]+=", line)]
    pip_pins = [line for line in lines if "==" in line and line not in conda_only]
    against = len(pip_only) + (0 if unmistakable else len(pip_pins))
    if len(conda_only) > against:
        return f"only conda takes `{(unmistakable or conda_only)[0]}`"
    return None


def _parses(parse: Callable[[str], object], line: str) -> bool:
    try:
        parse(line)
    except InputError:
        return False
    return True
