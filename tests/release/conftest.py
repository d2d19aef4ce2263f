"""Earlier releases, installed from the git history, and the sources that they lock from."""

import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from release.sources import fill

from support.outcome import Outcome
from support.registry import Server
from support.tools import require_tool

# The commit of every release, oldest first. Each test in this folder runs once for each.
RELEASES = [
    "d6e886d",
]

ROOT = Path(__file__).parents[2]

# Today's envforge is importable too, so every process first proves which one it has loaded.
PREAMBLE = """
import os, sys, envforge
assert envforge.__file__.startswith(os.environ["PYTHONPATH"] + os.sep), envforge.__file__
"""
MAIN = """
from importlib.metadata import distribution
distribution("envforge").entry_points["envforge"].load()()
"""


@dataclass
class Release:
    """An installed release. Call it as the `envforge` fixture is called."""

    folder: Path

    def __call__(self, *arguments):
        return self.python(MAIN, *arguments)

    def python(self, code, *arguments):
        done = subprocess.run(
            [sys.executable, "-P", "-c", PREAMBLE + code, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(self.folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    def must(self, *arguments):
        """Run a command that has to succeed."""
        done = self(*arguments)
        assert done.code == 0, done.out + done.err
        return done


def export(commit, folder):
    """Without the history the test skips, except under .ci/run, where it fails."""
    archive = folder.with_suffix(".tar")
    command = [require_tool("git"), "-C", ROOT, "archive", "--output", archive, commit]
    if subprocess.run(command, capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("REQUIRE_TEST_TOOLS") else pytest.skip
        give_up(f"release {commit} is not in the git history; `git fetch --unshallow` gets it")
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)


def install(folder, *arguments):
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    command += ["--target", folder, "--compile-bytecode", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def is_installed(requirement):
    try:
        return metadata.version(requirement.name) in requirement.specifier
    except metadata.PackageNotFoundError:
        return False


# Installing a release needs its build backend from PyPI.
@pytest.fixture(
    scope="session", params=[pytest.param(one, marks=pytest.mark.registry) for one in RELEASES]
)
def old(request, tmp_path_factory):
    """It shares today's dependencies, and gets its own copy of those that we have left behind."""
    folder = tmp_path_factory.mktemp("release")
    export(request.param, folder / "source")
    install(folder / "site", "--no-deps", folder / "source")
    shutil.rmtree(folder / "source")
    (release,) = metadata.distributions(path=[str(folder / "site")])
    needed = [one for one in map(Requirement, release.requires) if not one.marker]
    if missing := [str(one) for one in needed if not is_installed(one)]:
        install(folder / "site", *missing)
    return Release(folder / "site")


@pytest.fixture(scope="session")
def _served(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("released-sources"))


@pytest.fixture
def server(_served):
    with Server(_served) as running:
        yield running
