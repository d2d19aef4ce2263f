"""What an earlier release locks from: `gpu/` is only solved and measured, `here/` is installed."""

import shlex
import sys
import sysconfig
from pathlib import Path

from support.registry import Channel, Index, kernels
from support.world import MID, NEW, OLD, World

BUILD_TOOLS = ("setuptools", "wheel", "ninja", "patchelf")
CUDA_TOOLS = ("cuda-cudart-dev", "cuda-cuobjdump")
CUDA_LIBRARIES = ("libcublas-dev", "libcusparse-dev", "libcusolver-dev")
MILLISECONDS_AT = {2020: 1_577_836_800_000, 2024: 1_704_067_200_000}

# Built with this machine's compiler.
TINY = {
    "pyproject.toml": '[project]\nname = "tiny"\nversion = "1"\n',
    "setup.py": """from setuptools import Extension, setup
setup(ext_modules=[Extension("tiny", ["tiny.c"])])
""",
    "tiny.c": """#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny", "unpatched", -1, NULL};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&definition); }
""",
}

# An ordinary sdist, whose build backend is its own and needs only the standard library.
PLAIN = {
    "pyproject.toml": """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "plain"
version = "1"
dependencies = []
""",
    "backend.py": """import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    files = {
        "plain.py": "",
        "plain-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: plain\\nVersion: 1\\n",
        "plain-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
    }
    record = "plain-1.dist-info/RECORD"
    with zipfile.ZipFile(f"{folder}/plain-1-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(record, "".join(f"{path},,\\n" for path in [*files, record]))
    return "plain-1-py3-none-any.whl"
""",
}


def fill(folder):
    _fill_gpu(World(folder / "gpu", None))
    _fill_here(Channel(folder / "here/channel"), Index(folder / "here/index"))
    return folder


def flags(server, part):
    url = f"{server.url}/{part}"
    return ("-c", f"{url}/channel", "--override-channels", "--index-url", f"{url}/index")


def _fill_gpu(world):
    channel, index = world.channel, world.index
    for torch, vision, cuda, archs in (
        ("2.3.0", "0.18.0", "11.8", OLD),
        ("2.5.0", "0.20.0", "12.0", MID),
        ("2.8.0", "0.23.0", "12.9", NEW),
    ):
        world.conda_torch(torch, cuda, archs)
        world.conda_extension("torchvision", vision, torch[:3], cuda, archs)
    for version, year in (("1.0", 2020), ("2.0", 2024)):
        channel.add("tool", version, timestamp=MILLISECONDS_AT[year])
        index.add("helper", version)
    channel.add("openmpi", "5.0.5")
    index.add("plots", "1.0", ["helper; extra == 'full'"])
    world.pip_torch("2.5.0", "12.4", MID)
    # Only measuring shows that the newer one does not run on an H100.
    for version, archs in (("1.0", MID), ("2.0", OLD)):
        index.add("fast-ops", version, files={"fast_ops/_C.so": kernels(archs)})
    index.add_sdist("my-ops", "1.0", {"setup.py": "import torch\n"})
    for name in (*BUILD_TOOLS, *CUDA_TOOLS, *CUDA_LIBRARIES, "packaging"):
        channel.add(name, "75.0", subdir="noarch")
    for cuda in ("12.0", "12.9"):
        channel.add("cuda-nvcc", f"{cuda}.1", depends=[f"cuda-version {cuda}.*"])
    for compiler in ("gcc_linux-64", "gxx_linux-64"):
        channel.add(compiler, "12.4")
    channel.add("sysroot_linux-64", "2.28", subdir="noarch")


def _fill_here(channel, index):
    """Its Python is the one that runs the tests, and borrows their pip, setuptools and wheel."""
    real = Path(sys._base_executable).resolve()
    site = "lib/python{}.{}/site-packages".format(*sys.version_info)
    python = {
        "bin/python": f'#!/bin/bash\nexec -a "$0" {shlex.quote(str(real))} "$@"\n',
        "pyvenv.cfg": f"home = {real.parent}\ninclude-system-site-packages = false\n",
        f"{site}/borrowed.pth": sysconfig.get_path("purelib"),
    }
    for subdir in ("linux-64", "linux-aarch64"):
        channel.add("python", "{}.{}.{}".format(*sys.version_info), files=python, subdir=subdir)
        channel.add("legacy", "1", files={"share/legacy": ""}, subdir=subdir, suffix=".tar.bz2")
        for version in "12":
            channel.add("tool", version, files={f"share/tool/{version}": ""}, subdir=subdir)
    for name in ("pip", *BUILD_TOOLS):
        channel.add(name, "70", subdir="noarch")
    for version in "12":
        index.add("helper", version, files={"helper.py": f"VERSION = {version}"})
    index.add("dropped", "1")
    index.add_sdist("plain", "1", PLAIN)
    index.add_sdist("tiny", "1", TINY)
