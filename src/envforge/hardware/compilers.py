"""Which nvcc, gcc and C++ standard go together, and with which torch. No I/O."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TypeVar

from envforge.data import Facts, read_facts
from envforge.model.release import Release
from envforge.model.toolkits import Toolkit, is_in_table

_Row = TypeVar("_Row")


class NvccRow(Facts, frozen=True):
    max_gcc: int
    top_cxx: int


class TorchRow(Facts, frozen=True):
    cxx: int
    least_gcc: int


class CompilerFacts(Facts, frozen=True):
    nvcc: dict[Release, NvccRow]
    least_gcc: dict[int, int]  # for each C++ standard
    torch: dict[Release, TorchRow]

    def __post_init__(self) -> None:
        if any(row.cxx not in self.least_gcc for row in self.torch.values()):
            raise ValueError("least_gcc needs a row for each C++ standard that torch uses")


@cache
def _facts() -> CompilerFacts:
    return read_facts("compilers", CompilerFacts)


def _row(rows: Mapping[Release, _Row], release: Release) -> _Row:
    """The row for a release: the last at or before it, or else the first."""
    return rows[max((key for key in rows if key <= release), default=min(rows))]


def max_gcc(nvcc: Release) -> int:
    """The newest gcc that this nvcc is known to accept. One past the table may accept more."""
    return _row(_facts().nvcc, nvcc).max_gcc


def top_cxx_standard(nvcc: Release) -> int:
    return _row(_facts().nvcc, nvcc).top_cxx


def least_nvcc(cxx_standard: int) -> Release | None:
    able = (nvcc for nvcc, row in _facts().nvcc.items() if row.top_cxx >= cxx_standard)
    return min(able, default=None)


def least_gcc(cxx_standard: int, torch: Release | None = None) -> int:
    """The oldest gcc for a C++ standard, and for the headers of a torch series if one is given."""
    rows = _facts().least_gcc
    needed = (gcc for standard, gcc in rows.items() if standard <= cxx_standard)
    by_standard = max(needed, default=min(rows.values()))
    return max(by_standard, _row(_facts().torch, torch).least_gcc) if torch else by_standard


def torch_cxx_standard(torch: Release) -> int:
    """The C++ standard of a torch series, for when its own TorchConfig.cmake is not at hand."""
    return _row(_facts().torch, torch).cxx


def nvcc_faults(nvcc: Release, torch_cuda: Toolkit | None, cxx_standard: int) -> Iterator[str]:
    """Why this nvcc cannot build extensions of a torch. Another minor version is no fault."""
    if torch_cuda and nvcc.major != torch_cuda.major:
        yield f"nvcc is CUDA {nvcc}, but torch was built with CUDA {torch_cuda}"
    if is_in_table(nvcc) and (top := top_cxx_standard(nvcc)) < cxx_standard:
        yield f"nvcc {nvcc} stops at C++{top}, but torch needs C++{cxx_standard}"


def gcc_faults(
    gcc: int, nvcc: Release | None, cxx_standard: int, torch: Release | None = None
) -> Iterator[str]:
    if nvcc and is_in_table(nvcc) and gcc > max_gcc(nvcc):
        yield f"gcc {gcc} is too new for nvcc {nvcc}, which accepts up to gcc {max_gcc(nvcc)}"
    if gcc < (least := least_gcc(cxx_standard, torch)):
        yield f"gcc {gcc} is too old: torch's C++{cxx_standard} headers need gcc {least} or newer"
