"""A wheel and a git URL each give a whole envforge, with only the dependencies that it declares."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envforge.engines.uv import uv_environment
from envforge.system.settings import Settings
from support import lab
from support.builds import commit
from support.tools import require_tool

pytestmark = pytest.mark.registry


def output(*command, env=None):
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def uv(tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "uv-cache"
    variables = {
        **uv_environment(Settings.load()),
        "UV_CACHE_DIR": str(cache),
        "UV_PYTHON": sys.executable,
    }
    if mirror := Settings.load().site.indexes.index_url:
        variables["UV_DEFAULT_INDEX"] = mirror
    return lambda *arguments: output(find_uv_bin(), "--system-certs", *arguments, env=variables)


def shipped(package):
    paths = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in paths}


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_it_installs_elsewhere_and_writes_a_lock(uv, checkout, tmp_path, tmp_path_factory, kind):
    source = Path(shutil.copytree(checkout, tmp_path / "source"))
    if kind == "wheel":
        # With no flag, the wheel is built from the sdist, which is so proved whole too.
        uv("build", "--out-dir", "dist", source)
        (location,) = Path("dist").glob("*.whl")
    else:
        require_tool("git")
        location = f"git+{source.as_uri()}@{commit(source, {})}"
    uv("venv", "venv")
    uv("pip", "install", "--python", "venv/bin/python", location)
    shutil.rmtree(source)

    (package,) = Path("venv").glob("lib/*/site-packages/envforge")
    recipes = {"recipes" / path for path in shipped(checkout / "recipes")}
    assert shipped(package) == shipped(checkout / "src" / "envforge") | recipes
    program = "venv/bin/envforge"
    sources = lab.flags(lab.sources(tmp_path_factory).as_uri())
    output(program, "resolve", *lab.SPEC, *lab.H100, *sources)
    assert lab.chosen() == lab.RIGHT
    assert json.loads(output(program, "check", "locks", "--json"))["ok"]
    assert "sm_90" in output(program, "matrix", "show", "torch", "--json")
    load = "from envforge.build.recipes import Recipes; print(Recipes.load().find('nnpops').name)"
    assert output("venv/bin/python", "-c", load) == "nnpops\n"
