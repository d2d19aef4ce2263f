"""The checks of GROMACS: its build, a short simulation, and direct GPU communication."""

import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from envforge.diagnose.verify import water_box
from envforge.diagnose.verify.environment import Environment
from envforge.diagnose.verify.gromacs_build import (
    GromacsBuild,
    direct_communication_obstacles,
    read_version,
)
from envforge.diagnose.verify.mpi import Mpi
from envforge.diagnose.verify.processes import run_program
from envforge.diagnose.verify.report import Outcome, failed, passed, skipped
from envforge.diagnose.verify.session import CPU, Session
from envforge.system.process import last_lines

# After the source location come a blank line and a title, such as "Fatal error:".
_ERROR = re.compile(r"^Source file:.*?\n\n[^\n]*\n(.+?)\nFor more information", re.M | re.S)
_DIRECT_IN_USE = "GPU direct communication will be used"
# Two domains and a PME rank on two GPUs, so that halos and PME data both cross.
_TWO_GPUS = ["-ntmpi", "3", "-npme", "1", "-nb", "gpu", "-pme", "gpu", "-gputasks", "011"]


@dataclass(frozen=True)
class Gromacs:
    program: Path
    build: GromacsBuild


def find_programs(environment: Environment) -> list[Path]:
    """Double precision has no GPU support, so it is tested only where there is nothing else."""
    for names in (("gmx", "gmx_mpi"), ("gmx_d", "gmx_mpi_d")):
        if found := list(filter(None, map(environment.program, names))):
            return found
    return []


def check_build(session: Session, program: Path) -> Gromacs | None:
    finished = run_program([program, "--version"], session.variables, session.seconds)
    if finished.fault:
        session.report.add("gromacs", finished.failure(f"{program} --version"))
        return None
    build = read_version(finished.output)
    if not build:
        log = last_lines(finished.output)
        session.report.add("gromacs", failed(f"{program} --version printed no version", log))
        return None
    session.report.add("gromacs", passed(f"{program.name} {build}"))
    session.report.facts.setdefault("gromacs", {})[program.name] = asdict(build)
    return Gromacs(program, build)


def check_work(session: Session, gromacs: Gromacs, mpi: Mpi | None) -> None:
    for device in session.devices:
        session.report.add("gromacs simulation", _simulate_on(session, gromacs, device), device)
    if not session.devices:
        session.report.add("gromacs simulation", skipped("there is no usable GPU"))
    session.report.add("gromacs direct communication", _direct(session, gromacs, mpi))


def _simulate_on(session: Session, gromacs: Gromacs, device: str) -> Outcome:
    build = gromacs.build
    options = ["-ntmpi", "1"] if build.has_thread_mpi else []
    if device == CPU:
        return _simulate(session, gromacs, [*options, "-nb", "cpu", "-pme", "cpu"])
    if build.gpu_support == "disabled":
        return failed(
            f"{gromacs.program.name} was built without GPU support. Install a CUDA build."
        )
    index = device.partition(":")[2]
    # Without a comma, GROMACS reads each digit as a GPU.
    options += ["-nb", "gpu", "-pme", "gpu", "-gpu_id", index if len(index) == 1 else f"{index},"]
    return _simulate(session, gromacs, options)


def _direct(session: Session, gromacs: Gromacs, mpi: Mpi | None) -> Outcome:
    name = gromacs.program.name
    obstacles = direct_communication_obstacles(gromacs.build, mpi, session.variables)
    session.report.facts["gromacs"][name]["direct_communication_obstacles"] = obstacles
    if obstacles:
        return skipped(f"{name} cannot use it: {'; '.join(obstacles)}")
    allowed = f"the build, MPI and switches of {name} allow it"
    if not gromacs.build.has_thread_mpi:
        return skipped(f"{allowed}; not run, because that takes an MPI job of its own")
    if len(session.devices) < 2:
        return skipped(f"{allowed}; not run, because that takes two GPUs in one process")
    outcome = _simulate(session, gromacs, _TWO_GPUS)
    if not outcome.passed:
        return outcome
    if not outcome.facts["direct"]:
        return skipped(f"{allowed}, but the log of a run on two GPUs does not say that it was used")
    return passed(f"used between two GPUs; {outcome.detail}")


def _simulate(session: Session, gromacs: Gromacs, options: list[str]) -> Outcome:
    # mdrun refuses thread counts and GPU numbers that disagree with its options.
    variables = {**session.variables, "OMP_NUM_THREADS": "1"}
    for name in ("GMX_GPU_ID", "GMX_GPUTASKS"):
        variables.pop(name, None)
    steps = (["grompp"], ["mdrun", "-ntomp", "1", "-pin", "off", "-notunepme", *options])
    with tempfile.TemporaryDirectory(prefix="envforge-gromacs-") as name:
        folder = Path(name)
        for file, text in water_box.input_files().items():
            (folder / file).write_text(text)
        for step in steps:
            finished = run_program([gromacs.program, *step], variables, session.seconds, folder)
            if finished.fault:
                error = _ERROR.search(finished.output)
                cause = " ".join(error[1].split()) if error else None
                return finished.failure(f"{gromacs.program.name} {step[0]}", cause)
        log_file = folder / "md.log"
        return _judge(gromacs, log_file.read_text(errors="replace") if log_file.exists() else "")


def _judge(gromacs: Gromacs, log: str) -> Outcome:
    found, expected = water_box.final_potential(log), water_box.FINAL_POTENTIAL
    if found is None:
        return failed(f"{gromacs.program.name} mdrun logged no potential energy", last_lines(log))
    ending = f"a box of water in {gromacs.program.name} ends at {found:.0f} kJ/mol"
    if not abs(found / expected - 1) <= water_box.TOLERANCE:  # so written, NaN fails too
        return failed(f"{ending}, where {expected:.0f} is right", last_lines(log))
    return passed(f"{ending}, as it should", direct=_DIRECT_IN_USE in log)
