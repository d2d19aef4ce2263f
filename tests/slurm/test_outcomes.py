"""How jobs end: on a real Slurm without accounting, and on a scripted one that forgets them."""

import re
import shlex
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from envforge.errors import OutsideError
from envforge.slurm import batch, client
from envforge.slurm.script import END_MARK, Job, Resources
from envforge.system.settings import Settings
from support import lab
from support.slurm import running_cluster, wait_for

FORGOTTEN = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
NO_ACCOUNTING = "echo 'Slurm accounting storage is disabled' >&2; exit 1"
KILLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00{} ***"
OOM = "slurmstepd: error: Detected 1 {} in StepId=7.0."


@pytest.fixture
def job_that(envforge, program, empty_prefix):
    """Runs verify --slurm, with these commands in the place of loading a module."""

    def run(commands, *flags):
        program("module", commands)
        slurm = ["--slurm", "--module", "stand-in", "--json", *flags]
        outcome = envforge("verify", "-p", empty_prefix, "--device", "cpu", *slurm)
        outcome.state = outcome.json["jobs"][0]["state"]
        return outcome

    return run


@pytest.mark.parametrize(
    ("commands", "state", "expected"),
    [
        ("printf 'no such module'; exit 1", "failed", "no such module\n"),
        ("scancel $SLURM_JOB_ID; sleep 60", "cancelled", "was cancelled"),
        ("scontrol update job=$SLURM_JOB_ID EndTime=now; sleep 90", "timeout", "more with --time"),
    ],
    ids=["failed", "cancelled", "timeout"],
)
def test_a_job_that_ends_badly(cluster, job_that, commands, state, expected):
    outcome = job_that(commands)
    assert (outcome.code, outcome.state) == (3, state)
    assert expected in outcome.err
    assert END_MARK not in outcome.err


def test_a_job_that_runs_out_of_memory(cluster, job_that):
    hog = shlex.join([sys.executable, "-c", "import time; x = b'x' * 2**27; time.sleep(90)"])
    outcome = job_that(hog, "--mem", "50M", "--sbatch=--acctg-freq=task=1")
    assert (outcome.code, outcome.state) == (3, "out-of-memory")
    assert "more with --mem" in outcome.err


def test_a_job_whose_node_fails(job_that, monkeypatch):
    with running_cluster() as own:
        monkeypatch.setenv("SLURM_CONF", str(own.conf))
        outcome = job_that("scontrol update node=node1 state=down reason=test")
    assert (outcome.code, outcome.state) == (3, "node-failure")


@lab.heeding_ctrl_c()
def test_ctrl_c_leaves_a_pending_job_and_says_how_to_cancel_it(cluster, empty_prefix):
    command = [sys.executable, "-m", "envforge", "verify", "-p", empty_prefix, "--slurm"]
    said = Path("stderr")
    with said.open("w") as stderr:
        process = subprocess.Popen([*command, "--time", "2-0"], stderr=stderr)
    try:
        wait_for(lambda: "is pending: PartitionTimeLimit" in said.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
    assert "lower --time" in said.read_text()
    assert "To follow: tail -f /" in said.read_text()
    assert len(cluster.jobs("PENDING")) == 1
    cluster.run(*shlex.split(re.search("To cancel: (.*)", said.read_text())[1]))
    assert cluster.jobs("PENDING") == []


@pytest.fixture
def scripted(tmp_path, program, monkeypatch):
    """A submitted job, and a clock that sleeping moves."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + max(seconds, 0.001))
    monkeypatch.setattr(batch, "time", clock)
    monkeypatch.setattr(batch, "FIRST_PAUSE_SECONDS", 1)
    monkeypatch.setattr(batch, "LONGEST_PAUSE_SECONDS", 60)
    program("sbatch", "echo 'Charging the default account'; echo '7;east'")
    program("sacct", NO_ACCOUNTING)
    said = []
    jobs = batch.Batch(Settings.load(), said.append)
    job = Job(name="work", folder=tmp_path, resources=Resources(), commands="")
    jobs.submit(job)
    return SimpleNamespace(batch=jobs, log=job.log, said=said, clock=clock)


@pytest.mark.parametrize(
    ("log", "state"),
    [
        (f"{END_MARK} 0", "completed"),
        (f"{END_MARK} 2", "failed"),
        (KILLED.format(" DUE TO TIME LIMIT") + f"\n{END_MARK} 143", "timeout"),
        (KILLED.format(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"), "node-failure"),
        (KILLED.format(" DUE TO PREEMPTION"), "preempted"),
        (KILLED.format(""), "cancelled"),
        (f"{END_MARK} 137\n" + OOM.format("oom-kill event(s)"), "out-of-memory"),
        (OOM.format("oom_kill event"), "out-of-memory"),
        ("compiling", "unknown"),
    ],
)
def test_without_any_record_the_log_decides(scripted, program, log, state):
    program("squeue", FORGOTTEN)
    scripted.log.write_text(f"{log}\n")
    assert scripted.batch.follow()[0].state == state


@pytest.mark.parametrize(
    ("row", "state"),
    [
        ("7|CANCELLED by 1000|None assigned", "cancelled"),
        ("7|OUT_OF_MEMORY|n1", "out-of-memory"),
        ("7|NODE_FAIL|n[1-2]", "node-failure"),
        ("7|RUNNING|n1", "unknown"),  # the accounts lag behind
    ],
)
def test_accounting_outlives_the_queue(scripted, program, row, state):
    program("squeue", FORGOTTEN)
    program("sacct", f"[ $1 = --clusters=east ] && echo '{row}'")
    assert scripted.batch.follow()[0].state == state


def test_a_step_killed_for_memory_is_not_a_plain_failure(scripted, program):
    program("squeue", "echo '7|FAILED|n1|NonZeroExitCode'")
    scripted.log.write_text(f"{OOM.format('oom_kill event')}\n{END_MARK} 1\n")
    assert scripted.batch.follow()[0].state == "out-of-memory"


def test_a_job_that_cannot_write_its_log(scripted, program):
    program("squeue", "echo '7|FAILED|n1|JobLaunchFailure'")
    (outcome,) = scripted.batch.follow()
    assert outcome.summary == "Job 7 (work) failed: JobLaunchFailure."
    assert "give --job-dir a shared folder" in outcome.hints[0]


def test_an_hour_in_the_queue_takes_few_queries_and_survives_an_outage(scripted, monkeypatch):
    asked = []

    def query(settings, jobs):
        asked.append(now := scripted.clock.now)
        if 1000 < now < 1300:
            raise OutsideError("squeue failed.")
        return {"7": client.Record("PENDING" if now < 3600 else "CANCELLED", reason="Priority")}

    monkeypatch.setattr(client, "query_queue", query)
    assert scripted.batch.follow()[0].state == "cancelled"
    assert len(asked) < 75
    assert max(later - earlier for earlier, later in pairwise(asked)) < 61
    assert scripted.said.count("Job 7 (work) is pending: Priority.") == 1


def test_a_controller_that_stays_away_is_not_taken_for_the_end_of_the_job(scripted, program):
    program("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(OutsideError, match="Unable to contact") as caught:
        scripted.batch.follow()
    assert "To cancel: scancel --clusters=east 7" in caught.value.hints
