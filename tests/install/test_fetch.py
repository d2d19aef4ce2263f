"""fetch, then install with no network; and the pip packages that come as source."""

import base64
import shutil
import subprocess

import pytest

from envforge.model.package import Package
from support.tools import require_tool


def write_project(folder, files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def local(name, url):
    return Package(manager="pip", name=name, version="1", url=url)


@pytest.fixture
def every_source(site):
    """A lock with an sdist, a commit's subdirectory, a folder and an editable folder."""
    repository = site.root / "repository"
    write_project(repository / "sub", site.project("cloned"))
    git = [require_tool("git"), "-C", repository, "-c", "user.name=a", "-c", "user.email=a@b"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "locked"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (repository / "sub/cloned.py").write_text("ORIGIN = 'a later commit'")
    subprocess.run([*git, "commit", "-qam", "later"], check=True)
    site.lock(
        site.python(),
        site.sdist("packed", site.project("packed")),
        local("cloned", f"git+{repository.as_uri()}@{commit}#subdirectory=sub"),
        local("folder", write_project(site.root / "a folder", site.project("folder")).as_uri()),
        local("live", write_project(site.root / "live", site.project("live")).as_uri()),
        editable=frozenset({"live"}),
    )


def origins(site):
    modules = "packed, cloned, folder, live"
    return site.evaluate(f"import {modules}; print(*(m.ORIGIN for m in ({modules})))")


def test_every_kind_of_source_installs(site, envforge, every_source):
    done = envforge("install", "-p", "env", *site.index_flags)
    assert done.code == 0, done.err
    (site.root / "live/live.py").write_text("ORIGIN = 'edited'")
    assert origins(site) == "packed cloned folder edited"
    assert not list(site.prefix.rglob("late_tool"))
    again = envforge("install", "-p", "env", "--json", *site.index_flags)
    assert again.json["installed"] == ["folder"]
    (site.root / "a folder/folder.py").unlink()
    assert envforge("install", "-p", "env", *site.index_flags).code == 3
    assert origins(site) == "packed cloned folder edited"


def test_every_kind_of_source_installs_from_a_moved_folder_with_no_network(
    site, envforge, every_source, start, unshare
):
    no_network = unshare("-rn")
    fetched = envforge("fetch", "--to", "packages", *site.index_flags)
    assert fetched.code == 0, fetched.err
    assert "folder is not copied" in fetched.err
    shutil.move("packages", "carried")
    for gone in ("cache", "repository"):
        shutil.rmtree(gone)
    before = sorted((site.root / "carried").rglob("*"))

    process = start("install", "-p", "env", "--offline", "--from", "carried", through=no_network)

    assert process.wait(120) == 0, process.stdout.read()
    assert origins(site) == "packed cloned folder live"
    assert sorted((site.root / "carried").rglob("*")) == before


def test_after_fetch_nothing_is_downloaded_again(site, envforge):
    site.lock(site.python(), site.wheel("a"))
    assert envforge("fetch", "--json").json["downloaded_bytes"] > 0
    site.server.log.clear()
    assert envforge("install", "-p", "env", "--offline").code == 0
    copied = envforge("fetch", "--to", "packages", "--json").json
    assert (copied["files"], copied["downloaded_bytes"], site.server.log) == (2, 0, [])
    assert len(list((site.root / "packages").glob("files/*/[!.]*"))) == 2


def test_offline_names_what_is_missing_and_makes_no_folder(site, envforge):
    site.lock(site.python(), site.sdist("packed", site.project("packed")))
    done = envforge("install", "-p", "env", "--offline")
    assert (done.code, "packed 1" in done.err, "envforge fetch" in done.err) == (3, True, True)
    assert not site.server.log

    assert "Cannot find the tools that build packed" in envforge("fetch", "--no-index").err
    done = envforge("install", "-p", "env", "--offline")
    assert (done.code, "tools that build packed 1 have not been fetched" in done.err) == (3, True)
    assert not site.prefix.exists()


def test_a_failed_sdist_build_shows_the_cause(site, envforge):
    files = site.project("packed")
    del files["packed.py"]
    site.lock(site.python(), site.sdist("packed", files))
    done = envforge("install", "-p", "env", *site.index_flags)
    assert done.code == 3
    assert "packed 1 could not be built" in done.err
    assert "No such file or directory: 'packed.py'" in done.err


def test_a_local_folder_that_is_gone(site, envforge):
    site.lock(site.python(), local("mine", (site.root / "mine").as_uri()))
    done = envforge("install", "-p", "env")
    assert (done.code, "mine, which the lock names, is not on this machine" in done.err) == (
        3,
        True,
    )


def test_netrc_supplies_the_password_and_it_is_written_nowhere(site, envforge, monkeypatch):
    site.lock(site.conda("a"))
    site.server.authorization = "Basic " + base64.b64encode(b"me:hunter2").decode()
    assert "HTTP 401" in envforge("install", "-p", "env").err
    (site.root / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    monkeypatch.setenv("NETRC", str(site.root / "netrc"))
    assert envforge("install", "-p", "env").code == 0
    files = [path for top in ("env", "cache") for path in (site.root / top).rglob("*")]
    assert not [path for path in files if path.is_file() and b"hunter2" in path.read_bytes()]
