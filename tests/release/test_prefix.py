"""An environment and a cache that an earlier release filled, used today."""

import platform
import shutil
from pathlib import Path

import pytest
from release.comparing import assert_answers_alike
from release.sources import PLAIN, flags

from support import lab
from support.builds import commit, python_output, write_files
from support.tools import require_tool

NOT_FROM_PACKAGES = {
    *("conda-meta", "activate.sh", "modulefiles", "etc", "var", ".lock"),
    "__pycache__",
}
RECIPE = """
format = 1
name = "tiny"
needs_torch = false
smoke_test = "import tiny; assert tiny.__doc__ == 'patched'"

[[patches]]
why = "To show that the recipe was followed."
file = "tiny.c"
find = "unpatched"
replace = "patched"
"""


@pytest.fixture
def resolve(server):
    """The start of a command that locks for this machine."""
    return ("resolve", "--cpu", "--glibc", platform.libc_ver()[1], *flags(server, "here"))


def contents(prefix):
    """The files that packages put there. One that is written again gets another inode or time."""
    paths = (path for path in Path(prefix).rglob("*") if path.is_file())
    return {
        str(path): (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in paths
        if not NOT_FROM_PACKAGES & set(path.parts)
    }


def versions(prefix):
    tool = [path.name for path in Path(prefix, "share/tool").iterdir()]
    return tool, python_output(Path(prefix).absolute(), "import helper; print(helper.VERSION)")


def test_an_old_prefix_is_left_alone_then_updated(old, envforge, server, resolve):
    write_files(Path(), {"spec.yml": "dependencies: [python, pip]\nvariables: {DATA: /scratch}"})
    resolve = (*resolve, "-f", "spec.yml")
    old.must(*resolve, "tool=1", "legacy", "--pip", "helper==1", "--pip", "dropped")
    installed = old.must("install", "-p", "env", "--json")
    before = contents("env")
    server.log.clear()

    again = envforge("install", "-p", "env", "--json")
    assert again.code == 0, again.err
    assert (again.json["installed"], again.json["removed"]) == ([], [])
    assert contents("env") == before

    assert_answers_alike(installed, envforge("install", "-p", "new", "--offline", "--json"))
    assert versions("new") == (["1"], "1")
    assert server.log == []

    doctor = ("doctor", "-p", "env", "--cpu", "--json")
    assert_answers_alike(old.must(*doctor), envforge(*doctor))

    assert envforge(*resolve, "tool", "--pip", "helper", "--update").code == 0
    drift = (*doctor, "--lock", "locks/conda-lock.yml")
    assert_answers_alike(old(*drift), drifted := envforge(*drift))
    assert drifted.code == 1
    updated = envforge("install", "-p", "env", "--json")
    assert {"legacy", "dropped"} <= set(updated.json["removed"])
    assert versions("env") == (["2"], "2")
    assert [path for path in contents("env") if "legacy" in path or "dropped" in path] == []
    assert envforge(*drift).code == 0


@pytest.mark.parametrize("kind", ["sdist", "commit", "folder"])
def test_a_source_that_an_old_fetch_cached_needs_no_network(old, envforge, server, resolve, kind):
    require_tool("git")
    project = Path("project").absolute()
    locked = commit(project, PLAIN)
    where = {
        "sdist": "",
        "commit": f" @ git+{project.as_uri()}@{locked}",
        "folder": f" @ {project.as_uri()}",
    }
    command = (*resolve, "python", "pip", "--pip", f"plain{where[kind]}")
    old.must(*command)
    old.must("fetch", "--no-index")
    old.must("install", "-p", "env", "--offline")
    assert envforge(*command, "--locked").code == 0
    if kind != "folder":
        shutil.rmtree(project)
    server.log.clear()

    again = envforge("install", "-p", "env", "--offline", "--json")
    new = envforge("install", "-p", "new", "--offline")

    assert (again.code, new.code, server.log) == (0, 0, []), again.err + new.err
    assert kind == "folder" or again.json["installed"] == []
    assert python_output(Path("new").absolute(), "import plain; print(plain.__name__)") == "plain"


def test_a_folder_that_an_old_fetch_filled_installs(old, envforge, server, resolve):
    old.must(*resolve, "python", "pip", "tool=1", "--pip", "helper==1")
    fetched = old.must("fetch", "--to", "carried", "--json")
    assert_answers_alike(fetched, envforge("fetch", "--to", "other", "--json"))
    lab.forget_cache()
    server.log.clear()

    done = envforge("install", "-p", "env", "--offline", "--from", "carried")

    assert done.code == 0, done.err
    assert (versions("env"), server.log) == ((["1"], "1"), [])


def test_an_old_source_build_is_not_compiled_again(old, envforge, server, resolve):
    for tool in ("gcc", "g++", "patchelf"):
        require_tool(tool)
    write_files(Path(), {"recipes/tiny.toml": RECIPE})
    building = ("--pip", "tiny", "--build", "tiny", "--recipes", "recipes", "--toolchain", "system")
    command = (*resolve, "python", "pip", *building)
    old.must(*command)
    installed = old.must("install", "-p", "env", "--json")
    assert [build["status"] for build in installed.json["builds"]] == ["built"]
    rebuilt = old.must("build", "-p", "env", "--json")
    before = contents("env")
    server.log.clear()

    def statuses(done):
        assert done.code == 0, done.err
        return [build["status"] for build in done.json["builds"]]

    assert statuses(envforge("install", "-p", "env", "--json")) == statuses(rebuilt)
    assert_answers_alike(rebuilt, envforge("build", "-p", "env", "--json"))
    assert contents("env") == before
    assert server.log == []

    # The wheel is also found by the script that today's resolve writes for the same lock.
    assert envforge(*command, "--locked").code == 0
    assert envforge(*command).code == 0
    assert statuses(envforge("install", "-p", "new", "--offline", "--json")) == ["cached"]

    # The script that the old release wrote, and kept in the prefix, still builds.
    shutil.rmtree("cache/wheels")
    from_the_old_script = envforge("install", "env/conda-meta/envforge", "-p", "third", "--json")
    assert statuses(from_the_old_script) == ["built"]
    assert_answers_alike(installed, from_the_old_script)
    assert python_output(Path("third").absolute(), "import tiny; print(tiny.__doc__)") == "patched"
