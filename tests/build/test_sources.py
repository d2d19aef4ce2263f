import shutil
from dataclasses import replace

import pytest

from envforge.build import sources
from envforge.build.sources import folder_digest
from envforge.errors import OutsideError
from envforge.system.settings import Settings
from support.builds import archive, commit, git, source, write_files
from support.registry import Server


def fetch_source(*arguments, **options):
    return sources.fetch_source(Settings.load(), *arguments, **options)


@pytest.fixture
def served(tmp_path):
    (tmp_path / "site").mkdir()
    local = archive(tmp_path / "site", "thing", {"a.txt": "a"})
    with Server(tmp_path / "site") as server:
        yield replace(local, url=f"{server.url}/{local.filename}")


def test_offline_needs_an_earlier_fetch(served):
    with pytest.raises(OutsideError, match="--offline forbids"):
        fetch_source(served, offline=True)
    assert fetch_source(served) == fetch_source(served, offline=True)


def test_a_fetched_folder_can_be_moved(served, tmp_path):
    fetched = fetch_source(served, tmp_path / "here")
    (tmp_path / "here").rename(tmp_path / "there")
    assert fetch_source(served, tmp_path / "there", offline=True).name == fetched.name


def test_another_hash_is_refused_and_not_kept(served, tmp_path):
    with pytest.raises(OutsideError, match="not the locked 0000"):
        fetch_source(replace(served, sha256="0" * 64), tmp_path / "fetched")
    assert list((tmp_path / "fetched/sources").iterdir()) == []


def test_a_damaged_copy_is_named_offline_and_replaced_online(served):
    path = fetch_source(served)
    whole = path.read_bytes()
    path.write_bytes(whole[:10])
    with pytest.raises(OutsideError, match="is damaged in"):
        fetch_source(served, offline=True)
    assert fetch_source(served).read_bytes() == whole


def test_git_gives_the_locked_commit_with_its_submodules(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    commit(tmp_path / "inner", {"deep.txt": "deep"})
    commit(tmp_path / "outer", {"a.txt": "first"})
    git(tmp_path / "outer", "submodule", "add", "../inner", "inner")
    locked = commit(tmp_path / "outer", {"a.txt": "locked"})
    commit(tmp_path / "outer", {"a.txt": "later"})
    package = source("thing", "1", f"git+{(tmp_path / 'outer').as_uri()}@{locked}")

    (fetch_source(package) / "a.txt").write_text("edited")
    assert (fetch_source(package) / "a.txt").read_text() == "locked"
    shutil.rmtree(tmp_path / "outer")
    assert (fetch_source(package, tmp_path / "fetched") / "inner/deep.txt").read_text() == "deep"


def test_an_unknown_commit_is_reported(tmp_path):
    commit(tmp_path / "repo", {"a.txt": "a"})
    with pytest.raises(OutsideError, match="git could not get thing"):
        fetch_source(source("thing", "1", f"git+{(tmp_path / 'repo').as_uri()}@{'1' * 40}"))


def test_a_folders_digest_follows_its_sources_but_not_a_lock_inside_it(tmp_path):
    folder = write_files(tmp_path / "project", {"a.c": "1"})
    before = folder_digest(folder)
    assert folder_digest(write_files(folder, {"locks/conda-lock.yml": "x"})) == before
    assert folder_digest(write_files(folder, {"a.c": "2"})) != before
