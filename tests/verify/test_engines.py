"""GROMACS, MPI and OpenMM."""

import os
import subprocess
from pathlib import Path

import pytest

from envforge.diagnose.verify.gromacs import direct_communication_obstacles, read_version
from envforge.diagnose.verify.mpi import Mpi, read_mpichversion, read_ompi_info
from support.tools import require_tool

OMPI_INFO = """
echo ompi:version:full:5.0.11
echo mca:opal:base:param:opal_built_with_cuda_support:value:true
echo mca:opal:base:param:opal_cuda_support:value:${OMPI_MCA_opal_cuda_support:-false}
"""
AWARE = Mpi(name="MPI", built_with_cuda=True, cuda_switched_on=True, switch="X=1")
PLAIN = Mpi(name="MPI", built_with_cuda=False, cuda_switched_on=False, switch="X=1")


def mdrun_calls():
    return Path("calls").read_text().splitlines()


def test_real_gromacs_reaches_the_reference_energy(verify, tmp_path):
    (tmp_path / "env/bin").mkdir(parents=True)
    wrapper = tmp_path / "env/bin/gmx"
    wrapper.write_text(f'#!/bin/sh\nexec "{require_tool("gmx")}" "$@"\n')
    wrapper.chmod(0o755)
    outcome = verify("-p", "env", "--device", "cpu")

    assert outcome.code == 0
    assert outcome.statuses["gromacs simulation"] == "pass"
    assert outcome.statuses["torch"] == "skip"


def test_gromacs_runs_on_each_gpu_and_between_two(verify, conda_prefix, driver_with):
    driver_with(2)
    outcome = verify("-p", conda_prefix())

    assert outcome.code == 0
    assert outcome.statuses["gromacs direct communication"] == "pass"
    first, second, both = mdrun_calls()
    assert first.endswith("-ntmpi 1 -nb gpu -pme gpu -gpu_id 0")
    assert second.endswith("-gpu_id 1")
    assert both.endswith("-gputasks 011")


def test_gromacs_does_not_fall_back_to_the_cpu(verify, conda_prefix, driver_with):
    driver_with(0)
    outcome = verify("-p", conda_prefix())

    assert outcome.failures == ["gpu"]
    assert outcome.statuses["gromacs simulation"] == "skip"


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("GPU_SUPPORT", "disabled", "built without GPU support"),
        ("POTENTIAL", "-3.70000e+04", "ends at -37000 kJ/mol, where -38302 is right"),
        ("POTENTIAL", "-nan", "ends at nan"),
        ("ERROR", "Cannot run\non a GPU", "mdrun exited with status 1: Cannot run on a GPU"),
    ],
)
def test_a_failed_simulation(
    verify, conda_prefix, driver_with, monkeypatch, variable, value, expected
):
    driver_with(1)
    monkeypatch.setenv(f"STAND_IN_{variable}", value)
    outcome = verify("-p", conda_prefix())

    assert outcome.failures == ["gromacs simulation cuda:0"]
    assert expected in outcome.details["gromacs simulation cuda:0"]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [("kill -ILL $$", "died of signal 4"), ("echo hello", "printed no version")],
)
def test_a_gromacs_that_does_not_start(verify, conda_prefix, commands, expected):
    outcome = verify("-p", conda_prefix(gmx="unused", gmx_mpi=commands), "--device", "cpu")

    assert outcome.failures == ["gromacs"]
    assert expected in outcome.details["gromacs"]


def test_mpi_switched_off_stops_direct_communication(verify, conda_prefix, monkeypatch):
    monkeypatch.setenv("STAND_IN_MPI", "MPI")
    prefix = conda_prefix(gmx="gmx_mpi", ompi_info=OMPI_INFO)
    off = verify("-p", prefix, "--device", "cpu")
    (prefix / "etc/conda/activate.d/mpi.sh").write_text("export OMPI_MCA_opal_cuda_support=true")
    on = verify("-p", prefix, "--device", "cpu")

    assert (off.statuses["cuda-aware mpi"], on.statuses["cuda-aware mpi"]) == ("skip", "pass")
    assert "set OMPI_MCA_opal_cuda_support=true" in off.details["gromacs direct communication"]
    assert "allow it; not run" in on.details["gromacs direct communication"]
    assert "-ntmpi" not in mdrun_calls()[0]


@pytest.mark.parametrize(("library", "is_reported"), [("MPI", True), ("thread_mpi", False)])
def test_the_sites_mpi_counts_only_where_it_is_needed(
    verify, conda_prefix, monkeypatch, library, is_reported
):
    monkeypatch.setenv("PATH", str(Path(require_tool("mpirun")).parent), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_MPI", library)
    outcome = verify("-p", conda_prefix(), "--device", "cpu")

    assert outcome.details.get("mpi", "").startswith("Open MPI") is is_reported


def test_real_ompi_info_is_understood():
    command = [require_tool("ompi_info"), "--parsable", "--all"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    is_built = "mpi_built_with_cuda_support:value:true" in output

    assert read_ompi_info(output, {}).built_with_cuda is is_built


@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [
        ("--with-device=ch4:ucx", {}, (False, False)),
        ("--with-cuda=no --with-cuda-sm=80", {}, (False, False)),
        ("--with-cuda=/opt/cuda", {}, (True, True)),
        ("--with-cuda", {"MPIR_CVAR_ENABLE_GPU": "0"}, (True, False)),
    ],
)
def test_mpich(options, variables, expected):
    mpi = read_mpichversion(f"MPICH Version:  5.0.2\nMPICH configure:  {options}\n", variables)

    assert (mpi.built_with_cuda, mpi.cuda_switched_on) == expected


@pytest.mark.parametrize(
    ("version", "library", "mpi", "switches", "expected"),
    [
        ("2019.6", "thread_mpi", None, [], ["came with GROMACS 2020"]),
        ("2021.7", "thread_mpi", None, ["GMX_GPU_DD_COMMS"], ["GMX_GPU_PME_PP_COMMS is not"]),
        ("2021.7", "MPI", AWARE, ["GMX_GPU_DD_COMMS", "GMX_GPU_PME_PP_COMMS"], ["thread-MPI"]),
        ("2022.5-Debian", "thread_mpi", None, [], ["GMX_ENABLE_DIRECT_GPU_COMM is not set"]),
        ("2024.4", "MPI", AWARE, ["GMX_ENABLE_DIRECT_GPU_COMM"], []),
        ("2024.4", "MPI", PLAIN, [], ["GMX_ENABLE_DIRECT_GPU_COMM", "without CUDA"]),
        ("2025.1", "thread_mpi", None, [], []),
        ("2026.3", "thread_mpi", None, ["GMX_DISABLE_DIRECT_GPU_COMM"], ["COMM is set"]),
        ("2026.3", "MPI", None, [], ["set GMX_FORCE_GPU_AWARE_MPI"]),
        ("2026.3", "MPI", None, ["GMX_FORCE_GPU_AWARE_MPI"], []),
        ("2026.3", "MPI (GPU-aware: CUDA)", None, [], []),
        ("2026.3", "none", None, [], ["neither MPI nor thread-MPI"]),
    ],
)
def test_what_stops_direct_communication(version, library, mpi, switches, expected):
    build = read_version(f"GROMACS version: {version}\nMPI library: {library}\nGPU support: CUDA\n")
    obstacles = direct_communication_obstacles(build, mpi, dict.fromkeys(switches, "1"))

    for obstacle, words in zip(obstacles, expected, strict=True):
        assert words in obstacle


def test_openmm_without_its_cuda_platform(verify, new_venv, driver_with):
    driver_with(1)
    source = """
        from unittest.mock import Mock
        Platform, NonbondedForce = Mock(), Mock()
        Platform.getOpenMMVersion.return_value = "8.2"
        Platform.getNumPlatforms.return_value = 1
        Platform.getPlatform.return_value.getName.return_value = "Reference"
        Platform.getPluginLoadFailures.return_value = [
            "Error loading libOpenMMAmoebaCUDA.so: libOpenMMCUDA.so: not loaded",
            "Error loading plugins/libOpenMMCUDA.so: libnvrtc.so.12: cannot open",
        ]
    """
    outcome = verify("-p", new_venv().with_module("openmm", source).prefix)

    assert outcome.details["openmm"] == "8.2, with platforms Reference"
    assert outcome.failures == ["openmm forces cuda:0"]
    assert "libnvrtc.so.12" in outcome.details["openmm forces cuda:0"]
