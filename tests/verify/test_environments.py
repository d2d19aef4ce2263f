"""Finding and activating an environment, and surviving a broken one."""

import json
import os
import time
from pathlib import Path

import pytest

from envforge.diagnose.verify.processes import Prober


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("raise ImportError('libcudnn.so.9: cannot open')", "ImportError: libcudnn.so.9"),
        ("import os; os.write(2, b'no memory\\n'); os.abort()", "torch.py, after: no memory"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("input()", "EOFError"),
        ("import os; os.write(1, b'\\xff{' * 500_000); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_torch_that_cannot_be_imported(verify, new_venv, source, expected):
    outcome = verify("-p", new_venv().with_module("torch", source).prefix, "--device", "cpu")

    assert (outcome.code, outcome.failures) == (1, ["torch"])
    assert expected in outcome.details["torch"]
    assert outcome.statuses["matmul fp32"] == "skip"


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_a_hang_is_bounded_and_leaves_no_process(verify, new_venv):
    source = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.fork()
        print(os.getpid(), file=open("pids", "a"), flush=True)
        time.sleep(600)
    """
    env = new_venv().with_module("torch", source)
    outcome = verify("-p", env.prefix, "--device", "cpu", "--timeout", 2)

    assert "did not finish in 2 s" in outcome.details["torch"]
    pids = Path("pids").read_text().split()
    deadline = time.monotonic() + 5
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [is_running(pid) for pid in pids] == [False, False]


def test_noise_at_start_up_and_files_in_the_working_folder_are_ignored(new_venv):
    env = new_venv()
    (env.site / "noise.pth").write_text("import os; os.write(1, b'{\"status\": \\xff')\n")
    Path("json.py").write_text("raise SystemExit")
    prober = Prober(env.python, os.environ, 30)
    outcome = prober.run("inventory.python", modules=["json", "result", "envforge"])
    prober.close()

    assert outcome.facts["modules"] == ["json"]


def test_an_environment_with_no_work_does_not_pass(verify, new_venv):
    outcome = verify("-p", new_venv().prefix, "--device", "cpu")

    assert outcome.code == 1
    assert "no work to run" in outcome.details["torch"]


def test_an_extension_without_torch_fails(verify, new_venv):
    env = new_venv().with_gromacs().with_module("torch_scatter")
    outcome = verify("-p", env.prefix, "--device", "cpu")

    assert outcome.failures == ["torch"]
    assert "needed by torch-scatter" in outcome.details["torch"]


def test_a_lost_python_does_not_hide_the_programs(verify, new_venv, driver_with):
    driver_with(1)
    env = new_venv().with_gromacs()
    env.python.unlink()
    env.python.symlink_to("gone")
    outcome = verify("-p", env.prefix)

    assert outcome.failures == ["python"]
    assert outcome.statuses["gromacs simulation cuda:0"] == "pass"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-p", "missing"], "is not a folder"),
        (["-p", "."], "is not an environment"),
        (["--python", "./missing"], "is not a program"),
        (["-p", ".", "--python", "python3"], "both name an environment"),
        (["--device", "tpu"], "tpu"),
        (["--timeout", "0"], "--timeout"),
    ],
)
def test_bad_usage(envforge, arguments, expected):
    outcome = envforge("verify", *arguments)

    assert outcome.code == 2
    assert expected in outcome.err


def test_a_conda_prefix_is_activated(verify, conda_prefix):
    prefix = conda_prefix()
    (prefix / "etc/conda/activate.d/a.sh").write_text(
        'echo noise\nexport STAND_IN_VERSION="2025.1 $CONDA_PREFIX $(command -v gmx)"\nfalse\n'
    )
    (prefix / "etc/conda/env_vars.d").mkdir()
    (prefix / "etc/conda/env_vars.d/a.json").write_text('{"MKL_NUM_THREADS": "3"}')
    (prefix / "conda-meta/state").write_text(json.dumps({"env_vars": {"OMP_NUM_THREADS": "5"}}))
    outcome = verify("-p", prefix.name, "--device", "cpu")

    assert outcome.code == 0
    assert f"2025.1 {prefix} {prefix}/bin/gmx" in outcome.details["gromacs"]
    threads = outcome.json["ranks"][0]["thread_variables"]
    assert (threads["MKL_NUM_THREADS"], threads["OMP_NUM_THREADS"]) == ("3", "5")


def test_the_active_prefix_is_the_default_and_keeps_later_settings(
    verify, conda_prefix, monkeypatch
):
    prefix = conda_prefix()
    (prefix / "etc/conda/activate.d/a.sh").write_text("export STAND_IN_VERSION=2022\n")
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_VERSION", "2026")

    assert verify("--device", "cpu").details["gromacs"].startswith("gmx 2026")


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("etc/conda/activate.d/a.sh", "echo no licence; exit 3", "status 3: no licence"),
        ("etc/conda/activate.d/a.sh", "exit 0", "ends the shell"),
        ("etc/conda/activate.d/a.sh", "sleep 600", "did not finish"),
        ("conda-meta/state", "{", "cannot be read"),
    ],
)
def test_broken_activation_is_a_failed_check(verify, conda_prefix, file, text, expected):
    prefix = conda_prefix()
    (prefix / file).write_text(text)
    outcome = verify("-p", prefix, "--device", "cpu", "--timeout", 1)

    assert outcome.code == 1
    assert expected in outcome.details["environment"]


def test_a_source_build_that_never_ran_is_a_failure(verify, conda_prefix):
    prefix = conda_prefix()
    own = prefix / "conda-meta/envforge"
    (own / "build").mkdir(parents=True)
    (own / "build/fast-ops.sh").touch()
    source = {"name": "fast-ops", "version": "1", "url": "https://example.org/v1.tar.gz"}
    source |= {"manager": "pip", "platform": "linux-64", "category": "source-build"}
    lock = {"version": 1, "metadata": {"platforms": ["linux-64"]}, "package": [source]}
    (own / "conda-lock.yml").write_text(json.dumps(lock))
    before = verify("-p", prefix, "--device", "cpu")
    record = prefix / "lib/python3.11/site-packages/fast_ops-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: fast_ops\nVersion: 1\n")
    after = verify("-p", prefix, "--device", "cpu")

    assert (before.failures, after.statuses["source builds"]) == (["source builds"], "pass")
    assert "not built yet: fast-ops" in before.details["source builds"]
