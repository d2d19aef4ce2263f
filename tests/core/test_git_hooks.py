"""Under a git hook, variables point git at the user's own repository, which must stay as it is."""

from pathlib import Path

import pytest

from support import lab
from support.builds import commit, write_files
from support.tools import require_tool

PROJECT = {
    "pyproject.toml": """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "ops"
version = "1.0"
dependencies = []
""",
    "backend.py": "",
}
RECIPE = 'format = 1\nname = "ops"\nneeds_torch = false\n'
SOURCE = '[[sources]]\nversion = "1.0"\nurl = "{url}"\ncommit = "{commit}"\n'
BUILDING = ("--build", "ops", "--recipes", "recipes", "--toolchain", "system")


@pytest.mark.parametrize("kind", ["recipe", "source-build", "requirement"])
@pytest.mark.parametrize(
    "variables",
    [
        {"GIT_DIR": ".git"},
        {"GIT_DIR": ".git", "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": ".git/index"},
        {"GIT_COMMON_DIR": ".git", "GIT_OBJECT_DIRECTORY": ".git/objects"},
    ],
    ids="+".join,
)
def test_a_git_source_leaves_the_users_repository_alone(
    world, envforge, tmp_path, monkeypatch, kind, variables
):
    require_tool("git")
    for name in ("setuptools", "wheel", "ninja", "patchelf"):
        world.channel.add(name, "75.0", subdir="noarch")
    url, locked = (tmp_path / "upstream.git").as_uri(), commit(tmp_path / "upstream.git", PROJECT)
    sources = SOURCE.format(url=url, commit=locked) if kind == "recipe" else ""
    write_files(Path("recipes"), {"ops.toml": RECIPE + sources})
    wanted = "ops" if kind == "recipe" else f"ops @ git+{url}@{locked}"
    commit(tmp_path / "own", {"thesis.tex": "years of work"})
    before = lab.files_in("own")
    for name, path in variables.items():
        monkeypatch.setenv(name, str(tmp_path / "own" / path))

    resolved = world.resolve("--pip", wanted, "--cpu", *(() if kind == "requirement" else BUILDING))
    fetched = envforge("fetch", "--index-url", world.index.url)

    assert lab.files_in("own") == before
    assert (resolved.code, fetched.code) == (0, 0), resolved.err + fetched.err
    assert locked in Path("locks/conda-lock.yml").read_text()
