import importlib
import pkgutil
import shutil

import pytest

import envforge
from envforge import data


@pytest.fixture(scope="session")
def cached_functions():
    """Every function of envforge's that remembers its answers."""
    names = [one.name for one in pkgutil.walk_packages(envforge.__path__, "envforge.")]
    modules = (importlib.import_module(n) for n in names if not ("probes" in n or "__main__" in n))
    values = (value for module in modules for value in vars(module).values())
    return {v for v in values if hasattr(v, "cache_clear") and v.__module__.startswith("envforge")}


@pytest.fixture
def data_dir(tmp_path, monkeypatch, cached_functions):
    """A copy of the data files, which a test may edit before it first runs envforge."""

    def forget():
        for function in cached_functions:
            function.cache_clear()

    copy = shutil.copytree(
        data.DATA_DIR, tmp_path / "data", ignore=shutil.ignore_patterns("matrix")
    )
    monkeypatch.setattr(data, "DATA_DIR", copy)
    forget()
    yield copy
    forget()
