"""Jobs of several real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from envforge.diagnose.verify.link import Link
from envforge.diagnose.verify.team import plan_all_reduce
from support.tools import require_tool

VERIFY = [sys.executable, "-m", "envforge", "verify"]
HOST = socket.gethostname()


def run(*command, **variables):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=180, env={**os.environ, **variables}
    )


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return run(*launcher, "--nproc-per-node=2", "--no-python", *arguments)


def mpirun(*arguments):
    launcher = [require_tool("mpirun"), "--oversubscribe", "-np", "2"]
    return run(
        *launcher, *arguments, OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1"
    )


@pytest.fixture
def start_rank():
    """Starts one rank with the variables of srun, or of mpirun on several hosts."""
    job, started = uuid.uuid4().hex, []

    def start(rank, size, *arguments, launcher="srun", local_rank=None):
        local_rank = str(rank if local_rank is None else local_rank)
        variables = {
            "srun": {
                "SLURM_JOB_ID": job,
                "SLURM_STEP_ID": "0",
                "SLURM_PROCID": str(rank),
                "SLURM_LOCALID": local_rank,
                "SLURM_NTASKS": str(size),
                "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
            },
            "mpirun": {
                "PMIX_NAMESPACE": job,
                "OMPI_COMM_WORLD_RANK": str(rank),
                "OMPI_COMM_WORLD_LOCAL_RANK": local_rank,
                "OMPI_COMM_WORLD_SIZE": str(size),
                "OMPI_COMM_WORLD_LOCAL_SIZE": "1",
            },
        }[launcher]
        started.append(
            subprocess.Popen(
                [*VERIFY, *map(str, arguments)],
                env={**os.environ, **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def finish(*ranks):
    """Exit codes, and the output of the first rank. The others must print nothing."""
    first, *others = (process.communicate(timeout=120)[0] for process in ranks)
    assert not any(others)
    return [process.returncode for process in ranks], first


@pytest.mark.parametrize("launcher", [torchrun, mpirun])
def test_a_healthy_job_prints_one_report(launcher):
    job = launcher(*VERIFY, "--python", sys.executable, "--device", "cpu", "--json")

    assert job.returncode == 0, job.stdout + job.stderr
    report = json.loads(job.stdout)
    assert (report["ok"], report["launcher"]) == (True, launcher.__name__)
    sums = [check for check in report["checks"] if check["name"] == "all-reduce"]
    assert [(check["rank"], check["status"]) for check in sums] == [(0, "pass"), (1, "pass")]


@pytest.mark.parametrize(
    ("launcher", "rank"), [(torchrun, "$RANK"), (mpirun, "$OMPI_COMM_WORLD_RANK")]
)
def test_a_torch_that_crashes_on_rank_1_fails_the_job(launcher, rank):
    Path("planted").mkdir()
    Path("planted/torch.py").write_text("import os; os.abort()")
    plant = f'[ "{rank}" = 1 ] && export PYTHONPATH=planted; exec "$@"'
    job = launcher("sh", "-c", plant, "sh", *VERIFY, "--python", sys.executable, "--device", "cpu")

    assert job.returncode != 0
    assert job.stdout.count("FAILED:") == 1
    assert f"FAIL  torch [rank 1 on {HOST}]: Python died of signal 6" in job.stdout
    assert f"PASS  matmul fp32 [rank 0 on {HOST}]" in job.stdout
    assert "no working torch device on rank 1" in job.stdout


@pytest.mark.parametrize(("visible", "expected"), [(2, ["0", "1"]), (1, ["0", "0"])])
def test_each_rank_tests_its_own_gpu(start_rank, conda_prefix, driver_with, visible, expected):
    driver_with(visible)
    prefix = conda_prefix()
    codes, output = finish(*(start_rank(rank, 2, "-p", prefix, "--json") for rank in range(2)))

    assert codes == [0, 0]
    gpus = [gpu["device"] for rank in json.loads(output)["ranks"] for gpu in rank["gpus"]]
    assert gpus == [f"cuda:{index}" for index in expected]
    assert sorted(call[-1] for call in Path("calls").read_text().splitlines()) == expected


def test_ranks_that_share_a_gpu_do_not_try_nccl(start_rank, gpu_venv):
    env = gpu_venv({"capability": [9, 0]})
    codes, output = finish(*(start_rank(rank, 2, "-p", env.prefix) for rank in range(2)))

    assert codes == [0, 0]
    assert "SKIP  all-reduce [all 2 ranks]: ranks 0 and 1 share a GPU" in output


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"name": "H100", "uuid": "b"}, None),
        ({"name": "H100 MIG 1g.10gb", "uuid": "b"}, "MIG"),
        (None, "others the CPU"),
    ],
)
def test_when_ranks_agree_to_reduce(second, expected):
    gpus = [{"name": "H100", "uuid": "a"}, second]
    plan = plan_all_reduce({n: {"device": "any", "gpu": gpu} for n, gpu in enumerate(gpus)}, 2)

    assert expected in plan["obstacle"] if expected else "port" in plan


def test_across_hosts_mpirun_finds_rank_0_through_the_cache(start_rank, conda_prefix, tmp_path):
    arguments = ["-p", conda_prefix(), "--device", "cpu"]
    second = start_rank(1, 2, *arguments, launcher="mpirun", local_rank=0)
    codes, output = finish(start_rank(0, 2, *arguments, launcher="mpirun"), second)

    assert codes == [0, 0]
    assert "PASS  gromacs simulation [all 2 ranks]" in output
    assert not list((tmp_path / "cache/ranks").iterdir())


def test_an_environment_missing_from_one_host(start_rank, conda_prefix):
    first = start_rank(0, 2, "-p", conda_prefix(), "--device", "cpu")
    codes, output = finish(first, start_rank(1, 2, "-p", "missing", "--device", "cpu"))

    assert codes == [1, 1]
    assert f"FAIL  environment [rank 1 on {HOST}]" in output


def test_a_rank_that_never_comes(start_rank, conda_prefix):
    first = start_rank(0, 2, "-p", conda_prefix(), "--device", "cpu", "--rank-timeout", 1)
    codes, output = finish(first)

    assert codes == [1]
    assert "FAIL  rank [rank 1]: it did not reach rank 0 in 1 s" in output


def test_a_rank_0_that_never_comes(start_rank):
    second = start_rank(1, 2, "--rank-timeout", 1)

    assert "did not reach rank 0 (on 127.0.0.1" in second.communicate(timeout=60)[1]
    assert second.returncode == 3


def test_a_rank_that_is_killed(start_rank, conda_prefix, new_venv):
    killer = new_venv().with_module("torch", "import os; os.kill(os.getppid(), 9); os._exit(0)")
    first = start_rank(0, 2, "-p", conda_prefix(), "--device", "cpu")
    codes, output = finish(first, start_rank(1, 2, "-p", killer.prefix, "--device", "cpu"))

    assert codes == [1, -signal.SIGKILL]
    assert f"FAIL  rank [rank 1 on {HOST}]: it ended or stopped answering" in output


def test_a_frozen_peer_is_given_up_and_a_busy_one_is_not():
    ours, frozen = socket.socketpair()
    one, other = (Link(end, patience=1) for end in socket.socketpair())
    waiting = Link(ours, patience=1.5)

    assert waiting.receive() is None
    other.send({"late": True})
    assert one.receive() == {"late": True}
    for connection in (waiting, frozen, one, other):
        connection.close()


def test_a_batch_script_does_not_wait_for_ranks(verify, conda_prefix, monkeypatch):
    for name, value in {"JOB_ID": "7", "NTASKS": "8", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    outcome = verify("-p", conda_prefix(), "--device", "cpu", "--rank-timeout", 1)

    assert (outcome.code, outcome.json["launcher"]) == (0, None)
