"""The answer depends on the question and the sources, and never on what the cache holds.

Each seed makes a small random world. CACHE_TEST_SEEDS=200 makes it a real trial.
"""

import os
import shutil
from random import Random

import pytest

from support import lab
from support.registry import NEW_ABI, OLD_ABI, extension, kernels
from support.world import MID, NEW, OLD, cuda_range

SEEDS = range(int(os.environ.get("CACHE_TEST_SEEDS", "7")))
PYTHONS = ("3.11", "3.12")
TORCHES = ("2.4.0", "2.5.0", "2.6.0")
RELEASES = ("1", "2", "3", "4", "5", "6")
ARCHS = (OLD, OLD, MID, MID, NEW, "sm_80 compute_80")
TARGETS = (
    ("--gpu", "v100", "--driver", "535"),
    ("--gpu", "a100", "--driver", "520"),
    ("--gpu", "a100", "--driver", "580"),
    ("--gpu", "h100", "--cuda", "12.2"),
    ("--gpu", "h100", "--cuda", "12.9"),
    ("--gpu", "h100", "--gpu", "v100", "--cuda", "12.6"),
    ("--gpu", "b200", "--cuda", "12.9"),
)
# Each manager has a torch, an extension of it, and a GPU library that needs no torch.
SPECS = (
    ("conda-lib",),
    ("pip-lib",),
    ("conda-lib", "pip-lib"),
    ("conda-ext",),
    ("torch", "pip-ext"),
    ("pytorch", "pip-ext"),
)


def populate(world, random):
    """Each release draws its own GPU code, so whether it fits does not follow its version."""
    world.channel.add("python", "3.12.4", "0_cpython")
    for version in TORCHES:
        cuda, archs = random.choice(("11.8", "12.0", "12.6")), random.choice((OLD, MID, NEW))
        abi, pip_archs = random.choice((OLD_ABI, NEW_ABI)), random.choice((OLD, MID, NEW))
        for python in PYTHONS:
            world.conda_torch(version, cuda, archs, python=python)
            world.pip_torch(version, cuda, pip_archs, abi=abi, tag=wheel_tag(python))
    for name in ("conda-lib", "conda-ext", "pip-lib", "pip-ext"):
        for version in RELEASES:
            publish(world, random, name, version)


def publish(world, random, name, version):
    """One build for each of some Pythons. Now and then such siblings differ in their code."""
    archs, cuda = random.choice(ARCHS), random.choice(("11.8", "12.0", "12.0"))
    torch, abi = random.choice(TORCHES), random.choice((OLD_ABI, NEW_ABI, NEW_ABI))
    is_extension = name.endswith("-ext")
    for python in random.choice((PYTHONS, PYTHONS, PYTHONS[:1])):
        code = random.choice(ARCHS) if random.random() < 0.1 else archs
        library = extension(code, int(cuda[:2]), abi) if is_extension else kernels(code)
        files = {f"{name.replace('-', '_')}/_C.so": library}
        if name.startswith("pip-"):
            needs = [f"torch=={torch}"] * is_extension
            world.index.add(name, version, needs, files=files, tag=wheel_tag(python))
        else:
            needs = [f"python {python}.*", cuda_range(cuda), *[f"pytorch {torch}"] * is_extension]
            build = f"cuda{cuda}_py{python}_0".replace(".", "")
            world.channel.add(name, version, build, needs, files=files)


def wheel_tag(python):
    return "cp{0}-cp{0}-manylinux_2_17_x86_64".format(python.replace(".", ""))


def question(random, names, pinning):
    """The arguments of a resolve. `pinning` is the chance that a package gets a limit."""
    arguments = [random.choice(("python", *(f"python={one}" for one in PYTHONS)))]
    for name in names:
        limit = random.choice(("==", "==", "<=")) + random.choice(
            TORCHES if "torch" in name else RELEASES
        )
        spec = name + limit * (random.random() < (pinning / 3 if "torch" in name else pinning))
        arguments += ["--pip", spec] if name == "torch" or name.startswith("pip-") else [spec]
    flags = [flag for flag in ("--allow-jit", "--strict-driver", "--fix") if random.random() < 0.2]
    return (*arguments, *random.choice(TARGETS), *flags)


def answer(world, arguments):
    """All that a resolve says and writes, with no earlier lock to hold on to."""
    shutil.rmtree("locks", ignore_errors=True)
    done = world.resolve(*arguments, "--json")
    assert done.code in (0, 1), done.err
    said = {key: value for key, value in done.json.items() if key != "measuring_bytes"}
    files = {str(path): data.decode() for path, data in lab.files_in("locks").items()}
    return {"exit code": done.code, "files": files, "json": said}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_warm_cache_gives_the_answer_of_a_cold_one(world, envforge, seed):
    random = Random(seed)
    populate(world, random)
    names = SPECS[seed % len(SPECS)]
    questions = [question(random, names, pinning) for pinning in (0.8, 0.4, 0, 0, 0)]
    cold = {}
    for asked in reversed(questions):
        lab.forget_cache()
        cold[asked] = answer(world, asked)

    # The cache now holds what the first question left, and each of the others adds to it.
    warm = [("after other solves", asked, answer(world, asked)) for asked in questions[1:]]
    assert envforge("matrix", "update", *names, *lab.flags(world.folder.as_uri())).code == 0
    warm += [("with all measured", asked, answer(world, asked)) for asked in questions]

    # A different lock is the worse fault, so it is the one that is shown first.
    for part in ("exit code", "files", "json"):
        for when, asked, found in warm:
            assert found[part] == cold[asked][part], f"{part} {when}: {' '.join(asked)}"
