"""Driver versions, and the CUDA level that each one supports."""

import re
from functools import cache

from envforge.data import Facts, read_facts
from envforge.errors import InputError
from envforge.model.release import Release

_DRIVER = re.compile(r"[rv]?([1-9]\d{2,3}(?:\.\d{1,3}){0,2})", re.IGNORECASE | re.ASCII)
_CUDA = re.compile(r"(?:cuda[ -]?|v)?(\d{1,2})(?:\.(\d{1,2})(?:\.\d+)?)?", re.IGNORECASE | re.ASCII)
_FUTURE_CUDA_MAJORS = 3  # further ahead of the table, a number is taken for a typo


class Defaults(Facts, frozen=True):
    cuda: Release
    glibc: Release


class DriverFacts(Facts, frozen=True):
    first_driver: dict[Release, str]  # for each CUDA level
    jetson_linux: dict[int, Release]  # the lowest CUDA of each release
    defaults: Defaults

    def __post_init__(self) -> None:
        levels, branches = list(self.first_driver), list(map(branch_of, self.first_driver.values()))
        if levels != sorted(levels) or branches != sorted(set(branches)):
            raise ValueError("first_driver must rise from row to row, in level and in branch")


@cache
def driver_facts() -> DriverFacts:
    return read_facts("drivers", DriverFacts)


def _first_drivers() -> dict[Release, str]:
    return driver_facts().first_driver


def branch_of(driver: str) -> int:
    return int(driver.partition(".")[0])


def parse_driver(text: str) -> str:
    """A version (`535.104.05`) or a branch (`535`, `R535`), checked and without its prefix."""
    match = _DRIVER.fullmatch(text.strip())
    oldest = min(map(branch_of, _first_drivers().values()))
    if match and branch_of(match[1]) >= oldest:
        return match[1]
    hints = ["Give the Driver Version that nvidia-smi shows (535.104.05), or its branch (535)."]
    if _CUDA.fullmatch(text.strip()):
        hints.append(f"If {text} is the CUDA level, use --cuda {text}.")
    raise InputError(f"'{text}' is not an NVIDIA driver version, R{oldest} or later.", *hints)


def parse_cuda(text: str) -> Release:
    match = _CUDA.fullmatch(text.strip())
    known = _first_drivers()
    if match and min(known).major <= int(match[1]) <= max(known).major + _FUTURE_CUDA_MAJORS:
        return Release(int(match[1]), int(match[2] or 0))
    hints = ["Give the CUDA Version that nvidia-smi shows, such as 12.2."]
    if "." in text and _DRIVER.fullmatch(text.strip()):
        hints.append(f"If {text} is the driver's version, use --driver {text}.")
    raise InputError(f"'{text}' is not a CUDA level.", *hints)


def first_driver(cuda: Release) -> str | None:
    """The first Linux driver that supports `cuda`; None if that is beyond the table."""
    return next((driver for level, driver in _first_drivers().items() if level >= cuda), None)


def newer_levels(cuda: Release) -> list[Release]:
    """The levels past `cuda` that are the first or the last of their major version."""
    levels = [level for level in _first_drivers() if level > cuda]
    last = {level.major: level for level in levels}
    return [level for level in levels if level.minor == 0 or level == last[level.major]]


def cuda_of_driver(text: str) -> Release:
    """The CUDA level of a driver. One newer than the table gets the table's last level.

    The branch alone decides: its betas report the same level, and the Windows drivers that WSL
    uses are numbered just above their branch.
    """
    branch = branch_of(parse_driver(text))
    return max(level for level, first in _first_drivers().items() if branch_of(first) <= branch)


def is_newer_than_table(driver: str) -> bool:
    return branch_of(driver) > max(map(branch_of, _first_drivers().values()))


def driver_reports(driver: str, cuda: Release) -> bool:
    """Whether this driver can be the one whose level is `cuda`."""
    implied = cuda_of_driver(driver)
    return cuda >= implied if is_newer_than_table(driver) else cuda == implied
