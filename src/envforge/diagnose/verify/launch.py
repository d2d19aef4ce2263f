"""This process's place in a job that torchrun, mpirun or srun started."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from envforge.data import Facts, read_facts
from envforge.errors import InputError

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps
_FIRST_NODE = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")


class Launcher(Facts, frozen=True):
    """The names of the variables that a launcher sets."""

    name: str
    rank: str
    local_rank: str
    size: tuple[str, ...]  # the first that is set holds
    job: tuple[str, ...]
    local_size: str = ""


class LauncherFacts(Facts, frozen=True):
    membership: tuple[str, ...]
    launchers: tuple[Launcher, ...]


@cache
def _facts() -> LauncherFacts:
    return read_facts("launchers", LauncherFacts)


@dataclass(frozen=True, kw_only=True)
class Launch:
    launcher: str
    rank: int
    local_rank: int
    size: int
    job: str  # the same on every rank
    on_one_host: bool
    leader_hosts: tuple[str, ...]  # where rank 0 may be; empty if the launcher does not say


def find_launch(variables: Mapping[str, str], *, on_terminal: bool = False) -> Launch | None:
    """None for a process that works alone."""
    for launcher in _facts().launchers:
        size_name = next((name for name in launcher.size if name in variables), None)
        if not (size_name and {launcher.rank, launcher.local_rank} <= variables.keys()):
            continue
        if launcher.name == "srun" and not _is_srun_task(variables, on_terminal):
            continue
        return _read_launch(launcher, size_name, variables)
    return None


def without_membership(variables: Mapping[str, str]) -> dict[str, str]:
    """Less the variables that would make a child take itself for a rank of the job."""
    patterns = _facts().membership
    return {
        name: value
        for name, value in variables.items()
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def _is_srun_task(variables: Mapping[str, str], on_terminal: bool) -> bool:
    """A batch script and the shell of `srun --pty` have a rank and a size too, but no peers."""
    step = variables.get("SLURM_STEP_ID") or variables.get("SLURM_STEPID", "")
    is_shell = on_terminal and "SLURM_PTY_PORT" in variables
    return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP and not is_shell


def _read_launch(launcher: Launcher, size_name: str, variables: Mapping[str, str]) -> Launch | None:
    names = (launcher.rank, launcher.local_rank, size_name)
    texts = [variables[name] for name in names]
    if not all(map(str.isdecimal, texts)) or int(texts[0]) >= int(texts[2]):
        found = ", ".join(f"{name}={variables[name]}" for name in names)
        raise InputError(
            f"{found} do not describe a rank of a job.",
            f"Unset them to verify alone, or start every rank with {launcher.name}.",
        )
    rank, local_rank, size = map(int, texts)
    if size == 1:
        return None
    hosts = [variables.get("MASTER_ADDR")]
    if launcher.name == "srun":
        on_one_host = variables.get("SLURM_STEP_NUM_NODES") == "1"
        hosts.append(_first_node(variables.get("SLURM_STEP_NODELIST", "")))
    else:
        on_one_host = variables.get(launcher.local_size) == str(size)
    job = [launcher.name, str(size), *(variables.get(name, "") for name in launcher.job)]
    return Launch(
        launcher=launcher.name,
        rank=rank,
        local_rank=local_rank,
        size=size,
        job=" ".join(job),
        on_one_host=on_one_host,
        leader_hosts=("127.0.0.1",) if on_one_host else tuple(filter(None, hosts)),
    )


def _first_node(node_list: str) -> str | None:
    """`gpu[07-09,12],big1` starts with `gpu07`."""
    first = _FIRST_NODE.match(node_list)
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", first[0]) if first else None
