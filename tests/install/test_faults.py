"""Each fault ends in success or a clear error, and an earlier environment stays whole."""

import bz2
import io
import json
import random
import signal
import tarfile
import time

import pytest

from support import lab
from support.registry import Fault

BULK = random.Random(0).randbytes(1 << 20)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def earlier(site, envforge):
    """The contents of an environment, whose lock is about to change."""
    site.lock(site.conda("a"))
    assert envforge("install", "-p", "env").code == 0
    return site.contents()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on(site, envforge, ranges):
    site.lock(site.conda("big", files={"big": BULK}))
    site.server.ranges = ranges
    site.server.faults.append(Fault("big", "cut", 3))
    fetched = envforge("fetch", "--json").json
    assert (fetched["downloaded_bytes"] == fetched["bytes"]) == ranges
    assert envforge("install", "-p", "env", "--offline").code == 0
    assert (site.prefix / "big").read_bytes() == BULK


@pytest.mark.parametrize("kind", [429, 503, "garble"])
def test_a_passing_fault_is_retried(site, envforge, kind):
    site.lock(site.conda("a"))
    site.server.faults.append(fault := Fault("a-1", kind, 2))
    assert (envforge("fetch").code, fault.times) == (0, 0)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (500, "HTTP 500"),
        (404, "HTTP 404"),
        ("cut", "the download was cut off"),
        ("garble", "is not the file that was locked"),
    ],
)
def test_a_lasting_fault_changes_nothing(site, envforge, earlier, kind, expected):
    site.lock(site.conda("a", "2"), site.conda("b"))
    site.server.faults.append(Fault("b-1", kind))
    done = envforge("install", "-p", "env")
    assert (done.code, expected in done.err) == (3, True), done.err
    assert len([path for path, _ in site.server.log if "b-1" in path]) <= 5
    assert site.contents() == earlier


def test_a_corrupt_cache_is_mended(site, envforge):
    site.lock(site.python(), site.conda("a"), site.wheel("w"))
    envforge("install", "-p", "first")
    for path in [
        *site.root.glob("cache/files/*/[!.]*"),
        *site.root.glob("cache/unpacked/a-*/*/a/1"),
    ]:
        path.write_text("x")
        path.with_name(".partial").write_text("left by an earlier run")

    offline = envforge("install", "-p", "env", "--offline")
    assert (offline.code, "missing or damaged" in offline.err) == (3, True)
    assert envforge("install", "-p", "env").code == 0
    assert (site.prefix / "share/a/1").read_text() == "1"
    assert site.evaluate("import w; print(w.VERSION)") == "1"


def test_a_failed_update_puts_the_earlier_environment_back(site, envforge):
    python = site.python()
    site.lock(python, site.conda("a"), site.wheel("w"))
    envforge("install", "-p", "env")
    earlier = site.contents()
    failing = site.conda("b", files={"bin/.b-post-link.sh": "echo no licence; exit 7"})
    unfit = site.wheel("x", tag="cp27-cp27m-win32")
    for package, expected in [(failing, "status 7:\n    no licence"), (unfit, "uv could not")]:
        site.lock(python, site.conda("a", "2"), site.wheel("w", "2"), package)
        done = envforge("install", "-p", "env")
        assert (done.code, expected in done.err) == (3, True), done.err
        assert site.contents() == earlier


@pytest.fixture
def stalling(site):
    """A package whose post-link script says that it has begun, and waits to be let go."""
    script = f"""touch {site.root}/begun
for _ in $(seq 600); do [ -e {site.root}/go ] && break; sleep 0.05; done
echo done > "$PREFIX/configured"
"""
    yield site.conda("slow", files={"bin/.slow-post-link.sh": script})
    (site.root / "go").touch()


@lab.heeding_ctrl_c()
def test_ctrl_c_in_an_update_puts_the_earlier_environment_back(site, start, earlier, stalling):
    site.lock(site.conda("a", "2"), stalling)
    process = start("install", "-p", "env")
    wait_for((site.root / "begun").exists)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert (process.returncode, "Traceback" in output) == (130, False)
    assert site.contents() == earlier


def test_kill_in_a_link_script_is_finished_by_the_next_run(site, envforge, start, stalling):
    site.lock(stalling)
    process = start("install", "-p", "env")
    wait_for((site.root / "begun").exists)
    process.kill()
    process.wait()
    assert (site.prefix / "conda-meta/envforge/unfinished").exists()
    (site.root / "go").touch()
    done = envforge("install", "-p", "env", "--json")
    assert done.json["installed"] == ["slow"]
    assert not (site.prefix / "conda-meta/envforge/unfinished").exists()


def test_kill_in_mid_link_leaves_no_stray_files_after_the_next_run(site, envforge, start, earlier):
    first = (site.root / "locks/conda-lock.yml").read_text()
    site.lock(site.conda("many", files={f"many/{n % 50}/{n}": "" for n in range(2000)}))
    process = start("install", "-p", "env")
    wait_for(lambda: any(site.prefix.glob("many/*/*")))
    process.kill()
    process.communicate()
    (site.root / "locks/conda-lock.yml").write_text(first)
    assert envforge("install", "-p", "env").code == 0
    assert site.contents() == earlier


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@lab.heeding_ctrl_c()
def test_a_stopped_download_goes_on_in_the_next_run(site, envforge, start, stop):
    site.lock(site.conda("big", files={"big": BULK}))
    site.server.faults += [Fault("big", "cut", 2), hang := Fault("big", "hang", 1)]
    process = start("install", "-p", "env")
    wait_for(lambda: hang.times == 0)
    process.send_signal(stop)
    assert process.wait(4) == (130 if stop == signal.SIGINT else -stop)
    assert not site.prefix.exists()
    assert 0 < envforge("install", "-p", "env", "--json").json["downloaded_bytes"] < len(BULK)
    assert (site.prefix / "big").read_bytes() == BULK


def test_eight_processes_share_one_cache_and_some_one_prefix(site, start):
    site.lock(site.python(), site.conda("big", files={"big": BULK}), site.wheel("w"))
    processes = [start("install", "-p", f"env{number % 6}") for number in range(8)]
    for process in processes:
        assert process.wait(180) == 0, process.stdout.read()
    for prefix in (site.root / f"env{number}" for number in range(6)):
        assert (prefix / "big").read_bytes() == BULK
        assert site.evaluate("import w; print(w.VERSION)", prefix) == "1"
    downloads = [path for path, size in site.server.log if size > 1]
    assert len(downloads) == len(set(downloads)) == 3


@pytest.mark.parametrize(
    ("disk_holds", "options", "expected"),
    [
        ("cache", "size=256k", "Not enough space for {disk}/cache"),
        ("prefix", "size=256k", "Not enough space for {disk}/prefix"),
        ("prefix", "nr_inodes=20", "No space left on device"),
        ("cache", "ro", "Cannot write to {disk}/cache"),
        ("prefix", "ro", "Cannot write to {disk}/prefix"),
    ],
)
def test_a_full_or_read_only_disk(site, start, unshare, disk_holds, options, expected):
    site.lock(site.conda("big", files={"big": BULK, **{f"f{n}": "" for n in range(30)}}))
    (disk := site.root / "disk").mkdir()
    script = f'mount -t tmpfs -o {options} none disk && exec "$@"'
    mounted = [*unshare("-rm", "mount", "-t", "tmpfs", "none", disk), "sh", "-c", script, "sh"]
    places = {"cache": site.root / "cache", "prefix": site.prefix, disk_holds: disk / disk_holds}
    process = start(
        "install", "-p", places["prefix"], through=mounted, ENVFORGE_CACHE_DIR=str(places["cache"])
    )
    output = process.communicate(timeout=60)[0]
    assert (process.returncode, expected.format(disk=disk) in output) == (3, True), output
    assert "ENVFORGE_CACHE_DIR" in output


def assert_refused(site, envforge, *packages):
    site.lock(*packages)
    done = envforge("install", "-p", "env", *site.index_flags)
    assert (done.code, "would write outside its folder" in done.err) == (3, True), done.err
    assert not list(site.root.rglob("escaped"))


@pytest.mark.parametrize("path", ["../escaped", "{root}/escaped"])
def test_an_archive_cannot_name_a_path_outside(site, envforge, path):
    files = {path.format(root=site.root): "x"}
    python = site.python()
    assert_refused(site, envforge, site.conda("new", files=files))
    assert_refused(site, envforge, site.conda("old", files=files, suffix=".tar.bz2"))
    assert_refused(site, envforge, python, site.wheel("w", files=files))
    assert not site.prefix.exists()


def test_an_sdist_cannot_name_a_path_outside(site, envforge):
    assert_refused(site, envforge, site.python(), site.sdist("s", {"../../escaped": "x"}))


def package_with_link(site, target):
    path = site.channel.folder / site.platform / "linked-1-0.tar.bz2"
    index = {"name": "linked", "version": "1", "build": "0", "build_number": 0}
    paths = {"paths": [{"_path": "door", "path_type": "softlink"}], "paths_version": 1}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, document in {"index": {**index, "subdir": site.platform}, "paths": paths}.items():
            entry = tarfile.TarInfo(f"info/{name}.json")
            entry.size = len(data := json.dumps(document).encode())
            tar.addfile(entry, io.BytesIO(data))
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, target
        tar.addfile(link)
    path.write_bytes(bz2.compress(buffer.getvalue()))
    return site.package("conda", "linked", "1", path, build="0")


def test_a_package_cannot_write_through_anothers_link(site, envforge, earlier):
    behind = site.conda("behind", files={"door/escaped": "x"})
    site.lock(package_with_link(site, ".."), behind)
    assert "would write outside its folder, through 'door'" in envforge("install", "-p", "env").err
    (site.prefix / "door").symlink_to("..")
    site.lock(behind)
    assert "would write outside its folder, through 'door'" in envforge("install", "-p", "env").err
    assert not (site.root / "escaped").exists()
    assert site.contents() == earlier


def test_a_locked_file_that_is_no_package(site, envforge):
    (path := site.channel.folder / "noarch/a-1-0.conda").write_text("<html>Sign in</html>")
    site.lock(site.package("conda", "a", "1", path))
    done = envforge("install", "-p", "env")
    assert (done.code, "a-1-0.conda is truncated or corrupt" in done.err) == (2, True)
