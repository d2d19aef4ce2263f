"""`matrix measure`, `matrix show`, `check` and `resolve` give one build the same verdict."""

from pathlib import Path

import pytest

from support.registry import kernels
from support.world import NEW

CUDA_11, CUDA_13 = b"libcudart.so.11.0", b"libcudart.so.13"

# A library that names no CUDA is dated by its code: sm_100 and sm_120 need CUDA 12.
CASES = {
    "dated-by-sm_120": (kernels("sm_80 sm_90 sm_120"), "a100", "520", "fails"),
    "dated-by-sm_100": (kernels("sm_75 sm_100"), "t4", "470", "fails"),
    "dated-by-ptx": (kernels("sm_80 sm_90 sm_120 compute_120"), "a100", "520", "fails"),
    "dated-and-new-enough": (kernels("sm_80 sm_90 sm_120"), "a100", "570", "native"),
    "old-code": (kernels("sm_70 sm_80"), "a100", "520", "native"),
    "stated-too-new": (kernels(NEW, CUDA_13), "a100", "570", "fails"),
    "no-code": (kernels("sm_70 sm_80"), "h100", "570", "fails"),
    "ptx": (kernels("sm_80 compute_80", CUDA_11), "h100", "570", "jit"),
    "undated-ptx": (kernels("sm_80 compute_80"), "h100", "580", None),
}


@pytest.mark.parametrize("case", CASES)
def test_every_command_agrees(world, envforge, case):
    library, gpu, driver, right = CASES[case]
    wheel = world.index.add("ops", "1.0", files={"ops/_C.so": library})
    target = ("--gpu", gpu, "--driver", driver)
    Path("pins.txt").write_text("ops==1.0\n")

    def checked(*target):
        flags = ("--python", "3.11", "--index-url", world.index.url, "--json")
        (result,) = envforge("check", "pins.txt", *target, *flags).json["results"]
        return result["verdict"]

    measured = envforge("matrix", "measure", wheel).out
    (build,) = envforge("matrix", "show", "ops", *target, "--json").json["builds"]
    (shown,) = build["verdicts"].values()
    right = right or checked(*target)

    assert (shown, checked(*target)) == (right, right)
    assert world.resolve("python", "--pip", "ops", *target).code == (1 if right == "fails" else 0)
    # `matrix measure` takes no driver, and speaks of one that is new enough.
    (line,) = [line for line in measured.splitlines() if gpu.upper() in line]
    assert line.split()[0] == checked("--gpu", gpu, "--driver", "580")
