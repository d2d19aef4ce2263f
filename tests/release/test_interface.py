"""Every command, flag, exit code, JSON key and name of an earlier release is still there."""

import json
import shutil
import sys
import venv
from pathlib import Path

import pytest
from release import describe
from release.comparing import assert_answers_alike, shape, verdicts
from release.sources import flags

from support import lab
from support.builds import write_files
from support.lab import H100
from support.registry import Fault

FILES = {
    "good.yml": """
name: lab
channels: [conda-forge]
dependencies:
  - a=1
  - a=1
  - b  # [win]
  - constraints: [c<2]
  - pip: [d>2, -c limits.txt, --pre, --no-binary e, --only-binary f, -f ./wheels]
variables: {DATA: /scratch}
""",
    "limits.txt": "g<2\n",
    "bad.yml": "dependencies: [c=>3]\n",
    "node.txt": "Driver Version: 535.104.05\nGPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-0)\n",
    "job.log": "RuntimeError: CUDA error: no kernel image is available for execution on the device",
}
WHEEL = "/gpu/index/fast-ops/fast_ops-1.0-cp311-cp311-manylinux_2_17_x86_64.whl"
SOURCES = object()  # stands for the flags that name the test's channel and index

# The commands that need a lock or a prefix are compared in the other files of this folder.
COMMANDS = {
    "lint": (0, "lint", "good.yml"),
    "lint-error": (2, "lint", "bad.yml"),
    "detect-pasted": (0, "detect", "--from", "node.txt"),
    "detect-flags": (0, "detect", "--gpu", "h100"),
    "detect-here": (0, "detect"),
    "doctor-log": (1, "doctor", "--log", "job.log", *H100),
    "matrix-show": (0, "matrix", "show", *H100),
    "matrix-update": (0, "matrix", "update", "fast-ops", SOURCES),
    "matrix-update-dry-run": (0, "matrix", "update", "fast-ops", "--dry-run", SOURCES),
    "refusal": (1, "resolve", "pytorch=2.3", *H100, SOURCES),
    "unknown-gpu": (2, "resolve", "pytorch", "--gpu", "h1000", SOURCES),
    "missing-lock": (2, "install", "-p", "env"),
}


def both(old, envforge, *arguments):
    """Run a command with each release, each from an empty cache, and compare the answers."""
    then = old(*arguments, "--json")
    lab.forget_cache()
    assert_answers_alike(then, envforge(*arguments, "--json"))
    return then


def described_by(old, call):
    text = Path(describe.__file__).read_text()
    return old.python(f"{text}\nimport json\nprint(json.dumps({call}))").json


def test_every_command_flag_and_choice_remains(old):
    then = described_by(old, "list(command_line())")
    assert "envforge resolve -f takes a value" in then
    assert "envforge resolve --toolchain may be system" in then
    assert sorted(set(then) - set(describe.command_line())) == []


def test_every_name_parameter_and_field_of_the_api_remains(old):
    then = described_by(old, "list(python_api())")
    assert "Lock.packages" in then
    assert sorted(set(then) - set(describe.python_api())) == []


def test_the_api_gives_the_same_answers(old, server):
    url = f"{server.url}/gpu"
    then = described_by(old, f"api_answers({url!r})")
    shutil.rmtree("made")
    lab.forget_cache()
    now = json.loads(json.dumps(describe.api_answers(url)))

    def facts(answers):
        (lock,) = answers["resolve"]["locks"]
        return (
            [(gpu["name"], gpu["arch"]) for gpu in answers["detect"]["gpus"]],
            [(package["name"], package["version"]) for package in lock["packages"]],
            [(change["old"], change["new"]) for change in answers["resolve"]["changes"]],
            (lock["files"], verdicts(lock["results"])),
            (answers["check"]["ok"], verdicts(answers["check"]["results"])),
            (answers["refused"]["kind"], answers["bad input"]["kind"]),
        )

    assert sorted(shape(then) - shape(now)) == []
    assert facts(now) == facts(then)


@pytest.mark.parametrize("name", COMMANDS)
def test_exit_code_and_json_keys(old, envforge, server, name):
    write_files(Path(), FILES)
    code, *words = COMMANDS[name]
    arguments = [w for word in words for w in (flags(server, "gpu") if word is SOURCES else [word])]
    assert both(old, envforge, *arguments).code == code


def test_matrix_measure_of_a_package_and_of_a_prefix(old, envforge, server):
    assert both(old, envforge, "matrix", "measure", server.url + WHEEL).code == 0
    venv.create("env")
    site = "env/lib/python{}.{}/site-packages".format(*sys.version_info)
    shutil.unpack_archive(f"{server.folder}{WHEEL}", site, "zip")
    assert both(old, envforge, "matrix", "measure", "env").json["packages"]
    doctor = both(old, envforge, "doctor", "-p", "env", "--gpu", "b200", "--driver", "570")
    assert doctor.code == 1


def test_verify(old, envforge):
    venv.create("env", symlinks=True)
    assert both(old, envforge, "verify", "-p", "env", "--device", "cpu").json["checks"]


def test_a_failing_server(old, envforge, server):
    server.faults.append(Fault("fast_ops", 403))
    assert both(old, envforge, "matrix", "measure", server.url + WHEEL).code == 3
