"""Sources on which every kind of read decides the lock, and envforge as a process of its own."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from support.registry import kernels
from support.world import MID, OLD, World, packages_in

H100 = ("--gpu", "h100", "--cuda", "12.2")
SPEC = ("pytorch", "py-shapes", "--pip", "fast-ops")
# Only measuring rules out the newer pytorch and fast-ops, and only py-shapes' list of files shows
# that fast-ops needs no `shapes` from pip.
RIGHT = {"pytorch": "2.5.0", "py-shapes": "1.0", "fast-ops": "1.0", "shapes": None}


@cache
def _sources(folder):
    world = World(folder, None)
    for version, archs in (("2.5.0", MID), ("2.6.0", OLD)):
        world.conda_torch(version, "12.0", archs)
    world.channel.add("py-shapes", "1.0", depends=["python"], project="shapes")
    world.index.add("shapes", "2.0")
    for version, archs in (("1.0", MID), ("2.0", OLD)):
        world.index.add("fast-ops", version, ["shapes"], files={"fast_ops/_C.so": kernels(archs)})
    return world.folder


def sources(tmp_path_factory):
    """A folder with channel/ and index/, made once. Tests must not change it."""
    return _sources(tmp_path_factory.getbasetemp() / "lab")


def flags(url):
    return ("-c", f"{url}/channel", "--override-channels", "--index-url", f"{url}/index")


def chosen(folder="locks"):
    """What a lock has of the packages in RIGHT."""
    packages = packages_in(Path(folder))
    return {name: packages[name].version if name in packages else None for name in RIGHT}


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextmanager
def closed_port():
    """A local port that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def heeding_ctrl_c():
    """Let SIGINT reach the processes that are started meanwhile. It also decorates a test.

    A shell starts a background job with SIGINT ignored, and that is inherited by every child. A
    handler is not: a child of a process that has one starts with the default action.
    """
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def start(*arguments, through=(), **variables):
    return subprocess.Popen(
        [*through, sys.executable, "-m", "envforge", *map(str, arguments)],
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process, seconds=120):
    """The exit code and all that was printed."""
    with process:
        try:
            output = process.communicate(timeout=seconds)[0]
        finally:
            process.kill()
    return process.returncode, output


def run(*arguments, **more):
    return finish(start(*arguments, **more))


def forget_cache():
    shutil.rmtree(os.environ["ENVFORGE_CACHE_DIR"], ignore_errors=True)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
