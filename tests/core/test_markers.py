"""A wheel's requirement counts only where its marker holds for the target."""

from pathlib import Path

import pytest
import yaml

from support.lab import H100
from support.registry import kernels
from support.world import MID

# For Python 3.11 on linux-64.
FALSE = [
    'sys_platform == "darwin"',
    'sys_platform != "linux"',
    'platform_system == "Windows"',
    'os_name == "nt"',
    'python_version < "3.11"',
    'python_full_version >= "3.12.0"',
    'platform_machine == "arm64"',
    'platform_machine != "x86_64"',
    'platform_machine == "aarch64" or sys_platform == "win32"',
    'implementation_name == "pypy"',
]
TRUE = [
    'sys_platform == "linux"',
    'platform_system != "Darwin"',
    'os_name == "posix"',
    'python_version >= "3.9"',
    '"x86" in platform_machine',
    'platform_machine == "aarch64" or os_name == "posix"',
    'sys_platform == "linux" or extra == "gpu"',
]


def publish(world, *requires):
    world.index.add("ops", "1.0", requires, files={"ops/_C.so": kernels(MID)})
    world.pip_torch("2.5.0", "12.4", MID)


def dependencies_of(name):
    packages = yaml.safe_load(Path("locks/conda-lock.yml").read_text())["package"]
    return {package["name"]: package["dependencies"] for package in packages}[name]


@pytest.mark.parametrize("marker", FALSE)
def test_a_requirement_for_another_machine_is_neither_locked_nor_missed(world, envforge, marker):
    publish(world, f"torch; {marker}")
    assert "torch" not in world.locked("python", "--pip", "ops", *H100)
    assert dependencies_of("ops") == {}
    checked = envforge("check", "locks", "--json")
    assert (checked.code, checked.json["problems"]) == (0, [])


@pytest.mark.parametrize("marker", TRUE)
def test_a_requirement_for_the_target_is_locked(world, envforge, marker):
    publish(world, f"torch; {marker}")
    assert "torch" in world.locked("python", "--pip", "ops", *H100)
    assert list(dependencies_of("ops")) == ["torch"]
    assert envforge("check", "locks").code == 0


@pytest.mark.parametrize("marker", FALSE + TRUE)
def test_another_machines_torch_version_does_not_fail_a_pinned_list(world, envforge, marker):
    world.pip_torch("2.5.0", "12.4", MID)
    world.pip_extension("ops", "1.1", MID, [f"torch==2.4.0; {marker}", "torch==2.5.0"])
    Path("pins.txt").write_text("ops==1.1\ntorch==2.5.0\n")
    flags = ("--python", "3.11", "--index-url", world.index.url, *H100)
    checked = envforge("check", "pins.txt", *flags)
    assert checked.code == (0 if marker in FALSE else 1), checked.out


def test_markers_are_read_for_the_target_and_not_for_this_machine(world, envforge):
    world.channel.add("python", "3.13.1", "0_cpython", subdir="linux-aarch64")
    markers = {
        "on-arm": 'platform_machine == "aarch64"',
        "on-intel": 'platform_machine in "x86_64 AMD64"',
        "new-python": 'python_version == "3.13"',
        "old-python": 'python_version < "3.13"',
    }
    for name in markers:
        world.index.add(name, "1.0")
    world.index.add("ops", "1.0", [f"{name}; {marker}" for name, marker in markers.items()])
    world.locked("python", "--pip", "ops", "--gpu", "gh200", "--cuda", "12.2")
    assert sorted(dependencies_of("ops")) == ["new-python", "on-arm"]
    assert envforge("check", "locks").code == 0
