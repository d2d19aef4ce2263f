"""The checks of GROMACS: its build, a short simulation, and direct GPU communication."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from envforge.diagnose.verify import water_box
from envforge.diagnose.verify.environment import Environment
from envforge.diagnose.verify.mpi import Mpi
from envforge.diagnose.verify.processes import run_program
from envforge.diagnose.verify.report import Outcome, failed, passed, skipped
from envforge.diagnose.verify.session import CPU, Session
from envforge.install.switches import direct_comm_facts
from envforge.system.process import last_lines

# After the source location come a blank line and a title, such as "Fatal error:".
_ERROR = re.compile(r"^Source file:.*?\n\n[^\n]*\n(.+?)\nFor more information", re.M | re.S)
_DIRECT_IN_USE = "GPU direct communication will be used"
# Two domains and a PME rank on two GPUs, so that halos and PME data both cross.
_TWO_GPUS = ["-ntmpi", "3", "-npme", "1", "-nb", "gpu", "-pme", "gpu", "-gputasks", "011"]


@dataclass(frozen=True, kw_only=True)
class GromacsBuild:
    """What `gmx --version` says."""

    version: str
    year: int
    precision: str
    mpi_library: str  # "thread_mpi", "none", "MPI" or "MPI (GPU-aware: CUDA)"
    gpu_support: str
    simd: str
    cuda_targets: str | None

    @property
    def has_thread_mpi(self) -> bool:
        return self.mpi_library == "thread_mpi"

    @property
    def has_library_mpi(self) -> bool:
        return self.mpi_library.startswith("MPI")

    def __str__(self) -> str:
        targets = f" ({self.cuda_targets})" if self.cuda_targets else ""
        return (
            f"{self.version}, {self.precision} precision, {self.mpi_library}, {self.simd}, "
            f"GPU support {self.gpu_support}{targets}"
        )


def read_version(output: str) -> GromacsBuild | None:
    fields = dict(re.findall(r"^([A-Z][\w ]+):[ \t]+(.*\S)", output, re.MULTILINE))
    year = re.search(r"\d+", fields.get("GROMACS version", ""))
    return year and GromacsBuild(
        version=fields["GROMACS version"],
        year=int(year[0]),
        precision=fields.get("Precision", "unknown"),
        mpi_library=fields.get("MPI library", "none"),
        gpu_support=fields.get("GPU support", "disabled"),
        simd=fields.get("SIMD instructions", "unknown SIMD"),
        cuda_targets=fields.get("CUDA targets"),
    )


def direct_communication_obstacles(
    build: GromacsBuild, mpi: Mpi | None, variables: Mapping[str, str]
) -> list[str]:
    """All in the build, the MPI and the switches that stops direct GPU communication."""
    facts = direct_comm_facts()
    if not (release := facts.of_year(build.year)):
        return [f"it came with GROMACS {facts.releases[0].since}"]
    obstacles = []
    if build.gpu_support != "CUDA":
        obstacles.append(f"this is not a CUDA build (GPU support: {build.gpu_support})")
    # GROMACS asks only whether a switch is set: even 0 counts.
    obstacles += [f"{name} is not set" for name in release.switch_on if name not in variables]
    if release.switch_off in variables:
        obstacles.append(f"{release.switch_off} is set")
    if build.has_library_mpi and not release.library_mpi:
        obstacles.append(f"GROMACS {build.year} has it only with thread-MPI")
    elif build.has_library_mpi:
        force = facts.force_aware_mpi
        if mpi and mpi.obstacle:
            obstacles.append(mpi.obstacle)
        elif not (mpi or "aware" in build.mpi_library or force in variables):
            obstacles.append(f"its MPI is not known to be CUDA-aware (if it is, set {force})")
    elif not build.has_thread_mpi:
        obstacles.append("this build has neither MPI nor thread-MPI")
    return obstacles


def find_programs(environment: Environment) -> list[Path]:
    """Double precision has no GPU support, so it is tested only where there is nothing else."""
    for names in (("gmx", "gmx_mpi"), ("gmx_d", "gmx_mpi_d")):
        paths = (shutil.which(name, path=environment.bin) for name in names)
        if found := [Path(path) for path in paths if path]:
            return found
    return []


def check_build(session: Session, program: Path) -> GromacsBuild | None:
    what = f"{program} --version"
    ran = run_program(what, [program, "--version"], session.variables, session.seconds)
    if not (ran.passed and (build := read_version(ran.detail))):
        unreadable = failed(f"{what} printed no version", last_lines(ran.detail))
        session.report.add("gromacs", unreadable if ran.passed else ran)
        return None
    session.report.add("gromacs", passed(f"{program.name} {build}"))
    session.report.facts.setdefault("gromacs", {})[program.name] = asdict(build)
    return build


def check_work(session: Session, program: Path, build: GromacsBuild, mpi: Mpi | None) -> None:
    for device in session.devices:
        outcome = _simulate_on(session, program, build, device)
        session.report.add("gromacs simulation", outcome, device)
    if not session.devices:
        session.report.add("gromacs simulation", skipped("there is no usable GPU"))
    session.report.add("gromacs direct communication", _direct(session, program, build, mpi))


def _simulate_on(session: Session, program: Path, build: GromacsBuild, device: str) -> Outcome:
    options = ["-ntmpi", "1"] if build.has_thread_mpi else []
    if device == CPU:
        return _simulate(session, program, [*options, "-nb", "cpu", "-pme", "cpu"])
    if build.gpu_support == "disabled":
        return failed(f"{program.name} was built without GPU support. Install a CUDA build.")
    index = device.partition(":")[2]
    # Without a comma, GROMACS reads each digit as a GPU.
    options += ["-nb", "gpu", "-pme", "gpu", "-gpu_id", index if len(index) == 1 else f"{index},"]
    return _simulate(session, program, options)


def _direct(session: Session, program: Path, build: GromacsBuild, mpi: Mpi | None) -> Outcome:
    name = program.name
    obstacles = direct_communication_obstacles(build, mpi, session.variables)
    session.report.facts["gromacs"][name]["direct_communication_obstacles"] = obstacles
    if obstacles:
        return skipped(f"{name} cannot use it: {'; '.join(obstacles)}")
    allowed = f"the build, MPI and switches of {name} allow it"
    if not build.has_thread_mpi:
        return skipped(f"{allowed}; not run, because that takes an MPI job of its own")
    if len(session.devices) < 2:
        return skipped(f"{allowed}; not run, because that takes two GPUs in one process")
    outcome = _simulate(session, program, _TWO_GPUS)
    if not outcome.passed:
        return outcome
    if not outcome.facts["direct"]:
        return skipped(f"{allowed}, but the log of a run on two GPUs does not say that it was used")
    return passed(f"used between two GPUs; {outcome.detail}")


def _simulate(session: Session, program: Path, options: list[str]) -> Outcome:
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
            what, command = f"{program.name} {step[0]}", [str(program), *step]
            ran = run_program(what, command, variables, session.seconds, folder, _ERROR)
            if not ran.passed:
                return ran
        log_file = folder / "md.log"
        return _judge(program, log_file.read_text(errors="replace") if log_file.exists() else "")


def _judge(program: Path, log: str) -> Outcome:
    found, expected = water_box.final_potential(log), water_box.FINAL_POTENTIAL
    if found is None:
        return failed(f"{program.name} mdrun logged no potential energy", last_lines(log))
    ending = f"a box of water in {program.name} ends at {found:.0f} kJ/mol"
    if not abs(found / expected - 1) <= water_box.TOLERANCE:  # so written, NaN fails too
        return failed(f"{ending}, where {expected:.0f} is right", last_lines(log))
    return passed(f"{ending}, as it should", direct=_DIRECT_IN_USE in log)
