"""A number or a switch where a list of packages belongs is bad input, and is never solved."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("value", ["3", "3.11", "true", "'3'"])
@pytest.mark.parametrize("command", ["resolve", "lint"])
def test_it_is_exit_2_and_names_the_line(world, envforge, command, value):
    Path("spec.yml").write_text(f"name: lab\ndependencies: {value}\n")
    if command == "lint":
        done = envforge("lint", "spec.yml")
    else:
        done = world.resolve("-f", "spec.yml", "--cpu")
    assert (done.code, "spec.yml:2" in done.err) == (2, True), done.err
    assert not Path("locks").exists()
