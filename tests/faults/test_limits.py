"""Input past the stated limits is refused within seconds, whichever reader gets it."""

import time
from pathlib import Path

import pytest

from envforge.system.files import MAX_TEXT_BYTES

DEEP = "[" * 100_000 + "]" * 100_000
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
# For each YAML reader: its file, a key that it knows, and a command that reads it.
READERS = {
    "spec": ("spec.yml", "dependencies", ("lint", "spec.yml")),
    "conda-lock": ("conda-lock.yml", "package", ("check", "conda-lock.yml", "--cpu")),
    "pixi": ("pixi.lock", "environments", ("check", "pixi.lock", "--cpu")),
    "--locked": ("conda-lock.yml", "package", ("resolve", "a", "--locked", "-o", ".")),
    "install": ("conda-lock.yml", "package", ("install", ".", "-p", "env")),
    "condarc": (".condarc", "channels", ("resolve", "a", "--cpu", "--offline")),
    "targets": ("targets.yml", "targets", ("detect", "--target", "a")),
}


@pytest.fixture
def refused(envforge):
    def run(*command):
        began = time.process_time()
        outcome = envforge(*command)
        assert time.process_time() - began < 5
        assert outcome.code == 2, outcome.err[:500]
        assert len(outcome.err) < 5000
        return outcome.out + outcome.err

    return run


@pytest.mark.parametrize("reader", READERS)
def test_yaml(refused, monkeypatch, reader):
    monkeypatch.setenv("CONDARC", ".condarc")
    name, key, command = READERS[reader]
    for nested, reason in (("[" * 60 + "]" * 60, "nested more than 50 deep"), (DEEP, "nest")):
        Path(name).write_text(f"{key}: {nested}\n")
        assert reason in refused(*command)
    Path(name).write_text(f"{LAUGHS}{key}: *a59\n")
    assert "more than 1,000,000 values" in refused(*command)
    Path(name).write_text(f"{key}: &self [*self]\n")
    assert "no earlier anchor" in refused(*command)
    with Path(name).open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    assert "over 64 MiB" in refused(*command)


def test_a_file_with_no_end(refused):
    assert "over 64 MiB" in refused("check", "/dev/zero", "--cpu")


@pytest.mark.parametrize(
    "command", [("lint", "pyproject.toml"), ("check", "uv.lock", "--cpu")], ids=["spec", "lock"]
)
def test_deep_toml(refused, command):
    Path(command[1]).write_text(f"[project]\ndependencies = {DEEP}\n")
    assert "not valid TOML" in refused(*command)


def test_deep_json_in_a_locks_metadata(refused):
    text = f"metadata:\n  custom_metadata:\n    envforge.target: '{DEEP}'\npackage: []\n"
    Path("conda-lock.yml").write_text(text)
    assert "not a whole conda-lock.yml" in refused("check", "conda-lock.yml")


def test_a_long_chain_of_includes(refused):
    for number in range(40):
        Path(f"r{number}.txt").write_text(f"-r r{number + 1}.txt\n")
    assert "nested over 30 deep" in refused("lint", "r0.txt")


@pytest.mark.parametrize("command", [("lint",), ("check", "--cpu")], ids=["spec", "lock"])
@pytest.mark.parametrize("before", ["", "\n" * 100_000], ids=["alone", "after blank lines"])
def test_a_very_long_requirement(refused, command, before):
    Path("requirements.txt").write_text(before + "a" * 1_000_000 + "==1\n")
    assert "over 4096 characters" in refused(*command, "requirements.txt")
