"""What activation sets, in real shells, under a real Lmod and under micromamba."""

import os
import subprocess
from pathlib import Path

import pytest

from envforge.install.activation import modulefile_path, write_activation
from envforge.install.switches import switches_for
from envforge.model.package import Package
from support.tools import require_tool

AWKWARD = 'it\'s "$(touch pwned)" `touch pwned` $HOME ]] \\n é {x}'
CUDA_ON = {"OMPI_MCA_opal_cuda_support": "true"}
NO_SMCUDA = {"OMPI_MCA_btl": "^smcuda"}
DIRECT = {"GMX_ENABLE_DIRECT_GPU_COMM": "1"}


def conda(text):
    name, version, build = text.split()
    url = f"file:///c/linux-64/{name}-{version}-{build}.conda"
    return Package(manager="conda", name=name, version=version, build=build, url=url)


@pytest.mark.parametrize(
    ("packages", "for_gpus", "for_cpus"),
    [
        (["openmpi 4.1.6 h_0"], CUDA_ON, {}),
        (["openmpi 5.0.6 h_0"], CUDA_ON | NO_SMCUDA, NO_SMCUDA),
        (["openmpi 5.0.7 h_0", "ucx 1.18 h_0"], CUDA_ON | {"UCX_MEMTYPE_CACHE": "n"}, {}),
        (["openmpi 5.0.6 external_0"], {}, {}),
        (["mpich 4.2 h_0", "ucx 1.18 h_0"], {}, {}),
        (["gromacs 2019.6 nompi_cuda_h_0"], {}, {}),
        (
            ["gromacs 2021.3 nompi_cuda_h_0"],
            {"GMX_GPU_DD_COMMS": "1", "GMX_GPU_PME_PP_COMMS": "1"},
            {},
        ),
        (["gromacs 2021.3 mpi_openmpi_cuda_h_0"], {}, {}),
        (["gromacs 2022.4 mpi_openmpi_cuda_h_0"], DIRECT, {}),
        (["gromacs 2024.5 nompi_cuda_h_0"], DIRECT, {}),
        (["gromacs 2024.5 nompi_h_0"], {}, {}),
        (["gromacs 2025.1 nompi_cuda_h_0"], {}, {}),
    ],
)
def test_exactly_the_switches_that_the_versions_need(site, h100, packages, for_gpus, for_cpus):
    for gpus, expected in [(h100, for_gpus), ((), for_cpus)]:
        switches = switches_for(site.make_lock(*map(conda, packages), gpus=gpus))
        assert {s.name: s.value for s in switches} == {"PYTHONNOUSERSITE": "1", **expected}


def test_gromacs_from_source_gets_its_switch(site, h100):
    source = Package(manager="pip", name="gromacs", version="2022.5", url="file:///g.tar.gz")
    switches = switches_for(site.make_lock(gpus=h100, source_builds=(source,)))
    assert [switch.name for switch in switches] == ["PYTHONNOUSERSITE", *DIRECT]


def test_a_variable_name_that_is_shell_code_is_refused(site, envforge):
    site.lock(variables=(("A;touch pwned", "1"),))
    done = envforge("install", "-p", "env")
    assert (done.code, "cannot be set in a shell" in done.err) == (2, True)


@pytest.fixture
def prefix(site, h100):
    prefix = site.root / "it's a $folder" / "my env"
    hook = 'export FROM_HOOK="$CONDA_PREFIX$NOT_SET" PATH="$CONDA_PREFIX/avx:$PATH"; false'
    files = {
        "conda-meta/history": "",
        "conda-meta/envforge/journal.json": "",
        "etc/conda/activate.d/package.sh": hook,
        "etc/conda/deactivate.d/package.sh": 'unset FROM_HOOK; PATH="${PATH#*/avx:}"',
        "etc/conda/env_vars.d/package.json": '{"DECLARED": "yes"}',
        "lib/python3.11/site-packages/nvidia/cublas/lib/libcublas.so.12": "",
        "targets/x86_64-linux/lib/libcudart.so.12": "",
    }
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
    (prefix / "lib/python3.1").symlink_to("python3.11")
    packages = map(conda, ["openmpi 5.0.6 h_0", "gromacs 2024.5 nompi_cuda_h_0"])
    variables = (("TEXT", AWKWARD), ("OMP_NUM_THREADS", "4"))
    write_activation(
        prefix, switches_for(site.make_lock(*packages, gpus=h100, variables=variables))
    )
    return prefix


def check_round_trip(prefix, shell, setup, activate, deactivate):
    inherited = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(Path.cwd()),
        "LD_LIBRARY_PATH": "/site/cuda/lib64",
        "OMPI_MCA_btl": "self,vader",
        "OMP_NUM_THREADS": "1",
    }
    steps = {"before": setup, "active": activate, "after": deactivate}
    script = "\n".join(f"{step}\nenv -0 > {name}" for name, step in steps.items())
    subprocess.run([shell, "-c", script, "sh", prefix], env=inherited, check=True)
    before, active, after = (
        dict(entry.split("=", 1) for entry in Path(name).read_text().split("\0") if entry)
        for name in steps
    )
    expected = {
        **CUDA_ON,
        **DIRECT,
        "OMPI_MCA_btl": "self,vader",
        "OMP_NUM_THREADS": "4",
        "TEXT": AWKWARD,
        "PYTHONNOUSERSITE": "1",
        "CONDA_PREFIX": str(prefix),
        "FROM_HOOK": str(prefix),
        "DECLARED": "yes",
        "LD_LIBRARY_PATH": f"{prefix}/lib/python3.11/site-packages/nvidia/cublas/lib:"
        f"{prefix}/targets/x86_64-linux/lib:/site/cuda/lib64",
    }
    assert {name: active.get(name) for name in expected} == expected
    assert active["PATH"].startswith(f"{prefix}/avx:{prefix}/bin:")
    assert {n: after.get(n) for n in expected} == {n: before.get(n) for n in expected}
    assert str(prefix) not in after["PATH"]
    assert not [name for name in after if name.startswith("_ENVFORGE")]
    assert not Path("pwned").exists()


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_the_script_under_strict_options_and_sourced_twice(prefix, shell):
    twice = '. "$1/activate.sh"; . "$1/activate.sh"; case $- in *u*) ;; *) exit 9 ;; esac'
    check_round_trip(prefix, require_tool(shell), "set -eu", twice, "envforge_deactivate")


def test_lmod_loads_and_unloads_the_modulefile(prefix):
    folders = [os.environ.get("LMOD_DIR", ""), "/usr/share/lmod/lmod/libexec"]
    found = (Path(folder, "lmod") for folder in folders if folder)
    lmod = next(filter(Path.is_file, found), None) or require_tool("lmod")
    assert modulefile_path(prefix).name == "my-env.lua"
    setup = f'module() {{ eval "$({lmod} bash "$@")"; }}; module use "$1/modulefiles"'
    check_round_trip(prefix, "/bin/bash", setup, "module load my-env", "module unload my-env")


def test_micromamba_activates_it(prefix):
    setup = f'eval "$({require_tool("micromamba")} shell hook -s bash)"'
    plain = Path.cwd() / "plain"  # micromamba does not quote the paths of activation scripts
    prefix.rename(plain)
    for hook in plain.glob("etc/conda/*.d/zz-envforge.sh"):
        hook.write_text(hook.read_text().replace(str(prefix).replace("'", "'\"'\"'"), str(plain)))
    check_round_trip(plain, "/bin/bash", setup, 'micromamba activate "$1"', "micromamba deactivate")


def test_the_scripts_pass_shellcheck(prefix):
    scripts = [prefix / "activate.sh", *prefix.glob("etc/conda/*.d/zz-envforge.sh")]
    done = subprocess.run(
        [require_tool("shellcheck"), "--severity=warning", *scripts], capture_output=True, text=True
    )
    assert (len(scripts), done.returncode, done.stdout) == (3, 0, "")


def test_an_unfinished_install_warns_when_activated(prefix):
    (prefix / "conda-meta/envforge/unfinished").touch()
    done = subprocess.run(["sh", "-c", '. "$0"', prefix / "activate.sh"], capture_output=True)
    assert b"has not finished" in done.stderr
