"""Whether the environment's MPI is CUDA-aware, as built and as switched on."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from envforge.diagnose.verify.processes import run_program
from envforge.diagnose.verify.report import failed, passed, skipped
from envforge.diagnose.verify.session import Session

_OFF = ("0", "false", "no", "off")


@dataclass(frozen=True, kw_only=True)
class Mpi:
    name: str
    built_with_cuda: bool
    cuda_switched_on: bool
    switch: str  # the setting that turns CUDA support on

    @property
    def obstacle(self) -> str | None:
        if not self.built_with_cuda:
            return f"{self.name} was built without CUDA"
        if not self.cuda_switched_on:
            return f"{self.name} was built with CUDA, but it is switched off (set {self.switch})"
        return None


def read_ompi_info(output: str, variables: Mapping[str, str]) -> Mpi | None:
    """ompi_info has already applied the variables and the parameter files."""
    version = re.search(r"^ompi:version:full:(.+)", output, re.MULTILINE)
    values = dict(re.findall(r":param:(\w*cuda_support):value:(\w+)", output))

    def is_set(name: str) -> bool:
        return values.get(f"opal_{name}", values.get(f"mpi_{name}", "0")) not in _OFF

    return version and Mpi(
        name=f"Open MPI {version[1]}",
        built_with_cuda=is_set("built_with_cuda_support"),
        cuda_switched_on=is_set("built_with_cuda_support") and is_set("cuda_support"),
        switch="OMPI_MCA_opal_cuda_support=true",
    )


def read_mpichversion(output: str, variables: Mapping[str, str]) -> Mpi | None:
    version = re.search(r"^(\S+) Version:\s*(\S+)", output, re.MULTILINE)
    built = bool(re.search(r"--(with|enable)-cuda(?![\w-]|=no\b)|features:.*\bcuda\b", output))
    return version and Mpi(
        name=f"{version[1]} {version[2]}",
        built_with_cuda=built,
        cuda_switched_on=built and variables.get("MPIR_CVAR_ENABLE_GPU", "1").lower() not in _OFF,
        switch="MPIR_CVAR_ENABLE_GPU=1",
    )


_TOOLS = {
    "ompi_info": (["--parsable", "--all"], read_ompi_info),
    "mpichversion": ([], read_mpichversion),
}


def check_mpi(session: Session, *, is_needed: bool) -> Mpi | None:
    """The environment's own MPI, or the site's if something in the environment needs one."""
    report = session.report
    own = str(session.environment.bin)
    paths = [own, session.variables.get("PATH")] if is_needed else [own]
    found = (shutil.which(name, path=path) for path in paths for name in _TOOLS)
    tool = next(map(Path, filter(None, found)), None)
    if not tool:
        if is_needed:
            report.add("mpi", skipped(f"neither {' nor '.join(_TOOLS)} is on PATH"))
        return None
    arguments, read = _TOOLS[tool.name]
    ran = run_program(str(tool), [tool, *arguments], session.variables, session.seconds)
    if not (ran.passed and (mpi := read(ran.detail, session.variables))):
        report.add("mpi", failed(f"{tool} printed no version") if ran.passed else ran)
        return None
    report.facts["mpi"] = asdict(mpi)
    report.add("mpi", passed(f"{mpi.name} in {tool.parent}"))
    # Most MPI programs pass no GPU memory, so the lack of this feature is not a fault.
    aware = skipped(mpi.obstacle) if mpi.obstacle else passed("built with CUDA, and switched on")
    report.add("cuda-aware mpi", aware)
    return mpi
