"""Runs that are interrupted, killed, or started together."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import lab
from support.registry import Fault

# Runs envforge, which signals itself at the Nth call of a function on a file in locks/.
SIGNAL_IN_MID_WRITE = """
import os, signal, sys
from envforge.cli.app import main

function, count, name = sys.argv[1:4]
real, calls = getattr(os, function), []

def hooked(file, *more):
    path = os.readlink(f"/proc/self/fd/{file}") if isinstance(file, int) else str(file)
    calls.extend([path] * ("locks/" in path))
    if len(calls) == int(count):
        calls.append(None)
        signal.raise_signal(getattr(signal, name))
    return real(file, *more)

setattr(os, function, hooked)
main(sys.argv[4:])
"""


def signalled(command, function, count, name):
    program = [sys.executable, "-c", SIGNAL_IN_MID_WRITE, function, str(count), name]
    return subprocess.run([*program, *command], capture_output=True, timeout=120).returncode


def group_is_gone(process):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(group) == process.pid and state != "Z":
            return False
    return True


@pytest.mark.parametrize("part", ["repodata", "/index/", "libtorch-2.6.0", "py-shapes-1.0"])
@lab.heeding_ctrl_c()
def test_ctrl_c_ends_a_stalled_run_at_once(server, command, earlier, part):
    server.faults.append(fault := Fault(part, "hang", 100))
    process = lab.start(*command)
    lab.wait_for(lambda: fault.times < 100)
    os.killpg(process.pid, signal.SIGINT)
    code, output = lab.finish(process, seconds=20)
    assert (code, "Traceback" in output) == (130, False), output
    assert lab.files_in("locks") == earlier


def test_a_cancelled_job_leaves_no_process_and_no_password(server, earlier, tmp_path):
    server.faults.append(fault := Fault("/index/", "hang", 100))
    (tmp_path / "tmp").mkdir()
    sources = lab.flags(server.url.replace("://", "://me:hunter2@"))
    process = lab.start("resolve", *lab.SPEC, *lab.H100, *sources, TMPDIR=str(tmp_path / "tmp"))
    lab.wait_for(lambda: fault.times < 100)
    process.terminate()
    assert lab.finish(process, seconds=20)[0] == 143
    assert group_is_gone(process)
    assert not any(b"hunter2" in data for data in lab.files_in("tmp").values())
    assert lab.files_in("locks") == earlier


@lab.heeding_ctrl_c()
def test_ctrl_c_while_writing_keeps_the_old_files(command, earlier):
    assert signalled(command, "fsync", 2, "SIGINT") == 130
    assert lab.files_in("locks") == earlier


@lab.heeding_ctrl_c()
def test_ctrl_c_between_two_renames_finishes_them(envforge, command, earlier):
    assert signalled(command, "replace", 2, "SIGINT") == 130
    assert envforge(*command, "--locked").code == 0


def test_kill_while_writing_keeps_the_old_files_and_a_later_run_tidies(envforge, command, earlier):
    assert signalled(command, "fsync", 2, "SIGKILL") == -9
    assert earlier.items() < lab.files_in("locks").items()
    for path in Path("locks").iterdir():
        os.utime(path, (time.time() - 3600,) * 2)
    assert envforge(*command).code == 0
    assert (lab.chosen(), lab.files_in("locks").keys()) == (lab.RIGHT, earlier.keys())


def test_kill_between_two_renames_leaves_whole_files_and_is_noticed(envforge, command, earlier):
    assert signalled(command, "replace", 2, "SIGKILL") == -9
    assert lab.chosen() == lab.RIGHT
    stale = envforge(*command, "--locked")
    assert (stale.code, "environment.yml is missing or differs" in stale.err) == (1, True)


@pytest.mark.parametrize("part", ["linux-64/repodata.json", "fast_ops-2.0"])
def test_kill_while_the_cache_fills_blocks_no_later_run(envforge, server, command, earlier, part):
    server.faults.append(fault := Fault(part, "stall", 100))
    process = lab.start(*command)
    lab.wait_for(lambda: any(part in path and size for path, size in server.log))
    os.killpg(process.pid, signal.SIGKILL)
    assert (lab.finish(process)[0], lab.files_in("locks")) == (-9, earlier)
    fault.times = 0
    assert (envforge(*command).code, lab.chosen()) == (0, lab.RIGHT)


def test_eight_processes_share_one_cold_cache(envforge, command):
    folders = ["locks"] * 4 + [f"own{number}" for number in range(4)]
    processes = [lab.start(*command, "-o", folder) for folder in folders]
    endings = [lab.finish(process) for process in processes]
    assert [code for code, _ in endings] == [0] * 8, endings
    assert len({Path(folder, "conda-lock.yml").read_text() for folder in folders}) == 1
    assert (lab.chosen(), envforge(*command, "--locked").code) == (lab.RIGHT, 0)


RUNS = int(os.environ.get("EXIT_TEST_RUNS", "5"))


def test_runs_in_a_row_do_not_crash_at_exit(server):
    """The shorter the solve, the likelier rattler's threads are still busy at exit.

    EXIT_TEST_RUNS=200 makes it a real trial.
    """
    command = ("resolve", "python", "--cpu", *lab.flags(server.folder.as_uri()))
    endings = [lab.run(*command) for _ in range(RUNS)]
    assert [ending for ending in endings if ending[0] or "Locked" not in ending[1]] == []
