"""The newest release that fits is locked, however many do not, and whatever was measured before."""

import shutil

import pytest

from support.lab import H100
from support.registry import NEW_ABI, OLD_ABI, extension, kernels
from support.world import MID, OLD, ON_PYTHON, cuda_range

A100 = ("--gpu", "a100", "--cuda", "12.2")

# No listing shows any of these: each is found only by reading the library.
FITTING = extension(MID, 12, NEW_ABI)
MISFITS = {
    "no-gpu-code": extension(OLD, 12, NEW_ABI),
    "other-abi": extension(MID, 12, OLD_ABI),
    "other-cuda": extension(MID, 11, NEW_ABI),
}


def publish(world, manager, libraries, torch=True):
    """Releases 1, 2, ... of `ops`, and a torch for them. Returns how to ask for a release."""
    if manager == "pip":
        world.pip_torch("2.5.0", "12.4", MID)
    else:
        world.conda_torch("2.5.0", "12.0", MID)
    for version, library in enumerate(libraries, start=1):
        files = {"ops/_C.so": library}
        if manager == "pip":
            world.index.add("ops", str(version), ["torch==2.5.0"] * torch, files=files)
        else:
            # Where there is a torch, the release leaves its CUDA unsaid.
            needs = [ON_PYTHON, "pytorch 2.5.*" if torch else cuda_range("12.0")]
            world.channel.add("ops", str(version), "0", needs, files=files, project="ops")
    return lambda spec="ops": ("python", "--pip", spec) if manager == "pip" else (spec,)


@pytest.mark.parametrize("manager", ["pip", "conda"])
@pytest.mark.parametrize("torch", [False, True], ids=["library", "extension"])
def test_measurements_for_another_gpu_do_not_hide_a_release(world, manager, torch):
    build = extension if torch else kernels
    ask = publish(world, manager, map(build, (MID, OLD, MID, OLD)), torch)
    for version in "24":
        assert world.versions(*ask(f"ops=={version}"), *A100)["ops"] == version
        shutil.rmtree("locks")
    assert world.versions(*ask(), *H100)["ops"] == "3"


@pytest.mark.parametrize("manager", ["pip", "conda"])
def test_one_fitting_release_amid_misfits_is_not_jumped_over(world, manager):
    archs = [MID, *[OLD] * 6, MID, *[OLD] * 4]
    ask = publish(world, manager, map(kernels, archs), torch=False)
    assert world.versions(*ask(), *H100)["ops"] == "8"


@pytest.mark.parametrize("manager", ["pip", "conda"])
@pytest.mark.parametrize("misfit", [*MISFITS, "mixed"])
def test_the_oldest_of_thirty_releases_is_found_by_the_first_run(world, manager, misfit):
    newer = [*MISFITS.values()] * 10 if misfit == "mixed" else [MISFITS[misfit]] * 30
    ask = publish(world, manager, [FITTING, *newer[:29]])
    assert world.versions(*ask(), *H100)["ops"] == "1"
