import os
import time
from pathlib import Path

import pytest

from envforge.system import process
from envforge.system.git import Git
from envforge.system.settings import Settings
from support.builds import commit, git
from support.lab import files_in


@pytest.mark.parametrize("run", [process.run, process.run_isolated])
def test_a_program_that_runs_out_of_time_has_failed(run):
    began = time.monotonic()
    done = run(["sleep", "30"], os.environ, seconds=0.1)
    assert (done.timed_out, bool(done.code), time.monotonic() - began < 10) == (True, True, True)


def test_the_quoted_end_of_the_output_holds_no_login():
    done = process.run_isolated(["sh", "-c", "echo https://me:pw@a.test/x >&2; exit 4"], os.environ)
    assert (done.code, done.tail) == (4, "\n    https://a.test/x")


@pytest.mark.parametrize("history", [True, False])
def test_a_checkout_under_a_hook_leaves_the_users_repository_alone(tmp_path, history):
    commit(tmp_path / "mine", {"mine.txt": "mine"})
    commit(tmp_path / "theirs", {"a.txt": "first"})
    git(tmp_path / "theirs", "tag", "v1")
    locked = commit(tmp_path / "theirs", {"a.txt": "locked"})
    own = tmp_path / "mine/.git"
    places = {"GIT_DIR": "", "GIT_INDEX_FILE": "index", "GIT_OBJECT_DIRECTORY": "objects"}
    hook = {name: str(own / place) for name, place in places.items()}
    before = files_in(own)

    Path("copy").mkdir()
    copy = Git(Settings({**os.environ, **hook}), tmp_path / "copy", (tmp_path / "theirs").as_uri())
    copy.check_out(locked, history=history)

    assert (Path("copy/a.txt").read_text(), files_in(own)) == ("locked", before)
    assert copy.run("tag").split() == ["v1"] * history


def test_settings_follow_only_the_variables_that_they_are_given(tmp_path, monkeypatch):
    (tmp_path / ".condarc").write_text("proxy_servers:\n  https: http://$PROXY_HOST:8\n")
    monkeypatch.setenv("ENVFORGE_HTTP_RETRIES", "9")
    settings = Settings({"HOME": str(tmp_path), "PROXY_HOST": "a.test", "ENVFORGE_CACHE_DIR": "c"})
    assert (settings.retries, settings.cache_dir("uv")) == (3, tmp_path / "c/uv")
    assert settings.child_environment()["https_proxy"] == "http://a.test:8"
    assert os.environ.get("https_proxy") != "http://a.test:8"
