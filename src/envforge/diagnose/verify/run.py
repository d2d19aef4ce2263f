"""The order of the checks in one process, and the gathering of a job's reports."""

import os
import socket
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from envforge.diagnose.verify import gromacs
from envforge.diagnose.verify.collective import check_all_reduce
from envforge.diagnose.verify.completeness import check_source_builds
from envforge.diagnose.verify.devices import choose_devices
from envforge.diagnose.verify.environment import activate, find_environment
from envforge.diagnose.verify.launch import Launch, find_launch, without_membership
from envforge.diagnose.verify.mpi import check_mpi
from envforge.diagnose.verify.report import Outcome, RankReport, Report, Status, failed, skipped
from envforge.diagnose.verify.session import Session
from envforge.diagnose.verify.team import Team
from envforge.diagnose.verify.torch_checks import EXTENSIONS, check_torch_work
from envforge.errors import InputError
from envforge.system.settings import Settings

_MODULES = ["torch", "openmm", "deepmd", "mpi4py", *EXTENSIONS]
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True, kw_only=True)
class Options:
    settings: Settings
    prefix: Path | None
    python: str | None
    wants_gpu: bool
    seconds: float  # for each check
    rank_seconds: float  # for a rank to arrive, or to stay silent


def verify(options: Options, publish: Callable[[Report], None]) -> bool:
    """Whether no check failed on any rank. Only rank 0 calls `publish`."""
    launch = find_launch(options.settings.variables, on_terminal=any(map(os.isatty, range(3))))
    if not launch:
        report = Report((_check_process(options, None),))
        publish(report)
        return report.ok
    with closing(Team(launch, options.rank_seconds, options.settings.cache_dir("ranks"))) as team:
        gathered = team.gather(asdict(_check_process(options, team)))
        if not team.is_leader:
            return bool(team.broadcast({})["ok"])
        ranks = [
            RankReport.from_json(gathered[rank]) if rank in gathered else _absent(team, rank)
            for rank in range(launch.size)
        ]
        report = Report(tuple(ranks), launch.launcher)
        # Before the verdict goes out: a launcher ends the whole job when one rank fails.
        publish(report)
        team.broadcast({"ok": report.ok})
        return report.ok


def _absent(team: Team, rank: int) -> RankReport:
    report = RankReport(rank, team.hosts.get(rank))
    report.add("rank", failed(team.absence(rank)))
    return report


def _check_process(options: Options, team: Team | None) -> RankReport:
    launch = team.launch if team else None
    report = RankReport(launch.rank if launch else 0, socket.gethostname())
    try:
        session = _open_session(options, launch, report)
    except InputError as error:
        if not team:
            raise
        # The environment may be missing from this host alone.
        report.add("environment", failed(error.message))
        check_all_reduce(team, report, None, None)
        return report
    try:
        working = _check_torch(session)
        if team:
            check_all_reduce(team, report, session, next(iter(working), None))
        session.prober.close()  # a GPU in exclusive mode takes one context at a time
        _check_openmm(session)
    finally:
        session.prober.close()
    _check_programs(session)
    _require_work(report)
    return report


def _require_work(report: RankReport) -> None:
    """Descriptions and skips alone prove nothing, as with a DeePMD-kit that has only TensorFlow."""
    if not any(check.status is Status.FAIL or check.device for check in report.checks):
        report.add("work", failed("none could be run: that takes torch, OpenMM or GROMACS"))


def _open_session(options: Options, launch: Launch | None, report: RankReport) -> Session:
    inherited = options.settings.variables
    _note_settings(report, inherited)
    environment = find_environment(options.settings, options.prefix, options.python)
    outcome, variables = activate(environment, without_membership(inherited), options.seconds)
    report.add("environment", outcome)
    if builds := check_source_builds(environment.prefix):
        report.add("source builds", builds)
    _note_settings(report, variables)
    return Session(
        environment=environment,
        variables=variables,
        seconds=options.seconds,
        wants_gpu=options.wants_gpu,
        launch=launch,
        report=report,
    )


def _note_settings(report: RankReport, variables: Mapping[str, str]) -> None:
    report.facts.update(
        cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        cuda_visible_devices=variables.get("CUDA_VISIBLE_DEVICES"),
        thread_variables={name: variables[name] for name in _THREAD_VARIABLES if name in variables},
        gpus=[],
    )


def _check_torch(session: Session) -> list[str]:
    """Python, torch, the devices and all that rests on them. Returns torch's working devices."""
    report = session.report
    if session.environment.python:
        python = session.describe("python", "inventory.python", modules=_MODULES)
        if not python.passed:
            session.forgo_python()
            choose_devices(session, has_torch=False)
            return []
        session.modules = python.facts["modules"]
    is_installed = "torch" in session.modules
    if is_installed:
        session.describe("torch", "torch_facts.build")
    else:
        report.add("torch", _without_torch(session))
    torch = report.facts.get("torch")
    devices = choose_devices(session, has_torch=bool(torch))
    if "deepmd" in session.modules:
        running = torch["version"] if torch else None
        session.describe("deepmd-kit", "deepmd_work.build", running_torch=running)
    return check_torch_work(session, devices) if is_installed else []


def _without_torch(session: Session) -> Outcome:
    if needy := [name for module, name in EXTENSIONS.items() if module in session.modules]:
        return failed(f"it is not installed, and is needed by {', '.join(needy)}")
    if {"openmm", "deepmd"} & set(session.modules) or gromacs.find_programs(session.environment):
        return skipped("it is not installed")
    return failed(
        "it is not installed, nor is OpenMM, GROMACS or DeePMD-kit: there is no work to run.\n"
        "Name another environment with -p or --python."
    )


def _check_openmm(session: Session) -> None:
    if "openmm" in session.modules and session.describe("openmm", "openmm_work.platforms").passed:
        for device in session.devices:
            session.check("openmm forces", "openmm_work.forces", device=device)
        if not session.devices:
            session.report.add("openmm forces", skipped("there is no usable GPU"))


def _check_programs(session: Session) -> None:
    programs = gromacs.find_programs(session.environment)
    builds = list(filter(None, (gromacs.check_build(session, program) for program in programs)))
    is_needed = "mpi4py" in session.modules or any(one.build.has_library_mpi for one in builds)
    mpi = check_mpi(session, is_needed=is_needed)
    for build in builds:
        gromacs.check_work(session, build, mpi)
