"""A locked commit from a repository that is shallow or stalls, and a fetch that is killed."""

import os
import signal
from pathlib import Path

import pytest

from envforge.errors import OutsideError
from envforge.model.package import Package
from envforge.system.git import Git
from envforge.system.settings import Settings
from support import lab
from support.builds import commit, git
from support.registry import Fault


def test_a_shallow_repository_gives_a_history_that_git_can_read(tmp_path):
    commit(tmp_path / "full", {"a.txt": "first"})
    locked = commit(tmp_path / "full", {"a.txt": "locked"})
    git(tmp_path / "full", "tag", "v1")
    git(tmp_path, "clone", "--depth=1", (tmp_path / "full").as_uri(), "shallow")
    (tmp_path / "copy").mkdir()
    copy = Git(Settings.load(), tmp_path / "copy", (tmp_path / "shallow").as_uri())

    copy.check_out(locked, history=True)

    assert copy.run("rev-list", "HEAD").split() == [locked]
    assert copy.run("describe", "--tags").strip() == "v1"


def test_a_silent_server_is_given_up_on(site, tmp_path):
    site.server.faults.append(Fault("ops.git", "hang", 100))
    (tmp_path / "copy").mkdir()
    settings = Settings({**os.environ, "GIT_HTTP_LOW_SPEED_TIME": "1"})
    with pytest.raises(OutsideError, match="too slow"):
        Git(settings, tmp_path / "copy", f"{site.server.url}/ops.git").check_out(
            "a" * 40, history=True
        )


def test_the_next_fetch_deletes_the_checkout_of_one_that_was_killed(site, envforge):
    url = f"git+{site.server.url}/ops.git@{'a' * 40}"
    site.lock(site.python(), Package(manager="pip", name="ops", version="1", url=url))
    site.server.faults.append(fault := Fault("ops.git", "hang", 1))
    process = lab.start("fetch", "--to", "carried")
    lab.wait_for(lambda: not fault.times)
    os.killpg(process.pid, signal.SIGKILL)
    lab.finish(process)
    assert list(Path("carried").rglob(".git"))

    assert envforge("fetch", "--to", "carried").code == 3  # the server has no such repository
    assert not list(Path("carried").rglob(".git"))
