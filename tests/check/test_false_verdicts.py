"""Locks that look sound and do not run, and locks that look unfit and do."""

import json

import pytest

from envforge.matrix.store import Matrix
from envforge.system.settings import Settings
from support.lock_texts import explicit, export, requirements
from support.registry import Channel


def pylock(*wheels):
    entries = (
        f'[[packages]]\nname = "{name}"\ndependencies = []\n'
        f"wheels = [{{url = {json.dumps(url)}, hashes = {{sha256 = {json.dumps(digest)}}}}}]\n"
        for name, url, digest in wheels
    )
    return 'lock-version = "1.0"\ncreated-by = "hand"\n' + "".join(entries)


def bundled_wheel(name, start):
    row = next(
        build
        for build in Matrix(Settings.load()).builds(name)
        if build.filename.startswith(start) and build.platform == "linux-64"
    )
    return name, f"https://example.org/packages/00/00/{'0' * 60}/{row.filename}", row.sha256


def test_cuda_builds_of_pytorch_say_nothing_without_their_libtorch(world, check):
    result = check(export(world, "pytorch=2.5.1=cuda*"), on="rtx5090")
    assert (result.code, result.verdicts) == (1, {"pytorch": "unknown"})


def test_a_cpu_pytorch_fails_beside_a_cuda_libtorch(world, check):
    result = check(explicit(world, "pytorch-2.5.1-cpu", "libtorch-2.5.1-cuda126"), on="h100")
    assert result.verdicts == {"pytorch": "fails", "libtorch": "native"}


@pytest.mark.parametrize(
    ("pins", "cuda", "verdict"),
    [
        ([], "12.2", "unknown"),
        ([], "13.0", "jit"),
        (["cuda-version=12.6"], "12.2", "fails"),
        (["cuda-version=12.6"], "12.6", "jit"),
    ],
)
def test_openmm_gets_the_newest_nvrtc_unless_it_is_pinned(world, check, pins, cuda, verdict):
    result = check(export(world, "openmm=8.0=py311_0", *pins), "--cuda", cuda, on="h100")
    assert result.verdicts["openmm"] == verdict


def test_openmm_of_an_open_build_also_gets_the_newest_nvrtc(envforge, check, tmp_path):
    channel = Channel(tmp_path / "channel")
    for build, cuda in (("cuda118_0", "11.8,<12"), ("cuda120_0", "12.0,<13")):
        channel.add("openmm", "8.0", build, [f"cuda-version >={cuda}"])
    flags = ("-c", channel.url, "--override-channels", "--cuda", "12.9")
    result = check("dependencies: [openmm=8.0]\n", *flags, on="a100")
    assert (result.code, "pin cuda-version" in result.row("openmm")["reason"]) == (1, True)


def test_a_lock_that_dropped_torchs_cuda_libraries_is_not_a_pass(check):
    torch = bundled_wheel("torch", "torch-2.8.0-cp311")
    cublas = bundled_wheel("nvidia-cublas-cu12", "nvidia_cublas_cu12-12.8.4.1")
    cudnn = bundled_wheel("nvidia-cudnn-cu12", "nvidia_cudnn_cu12-9.10.2.21")
    result = check(pylock(torch, cublas), "--offline")
    assert (result.code, result.verdicts["torch"]) == (1, "unknown unknown")
    assert "it loads cuDNN from" in result.row("torch")["reason"]
    assert check(pylock(torch, cublas, cudnn), "--offline").code == 0
    assert check("torch==2.8.0\n    # via -r in.txt\n", "--offline").code == 0


@pytest.mark.parametrize(("name", "code"), [("tensorflow", 1), ("runtime_gpu", 1), ("yarl", 0)])
def test_an_unread_wheel_that_is_named_for_the_gpu_is_unknown(check, name, code):
    url = f"https://example.org/{name}-1.0-cp311-cp311-manylinux_2_17_x86_64.whl"
    project = name.replace("_", "-")
    result = check(pylock((project, url, "0" * 64)), "--offline", on="h100")
    assert (result.code, result.verdicts) == (code, {project: "unknown"} if code else {})


def test_cublas_without_a_cuda_suffix_needs_its_majors_driver(check):
    result = check("nvidia-cublas==13.0.0.19\n", "--offline", on="h100")
    assert (result.code, "needs driver 580" in result.row("nvidia-cublas")["reason"]) == (1, True)


def test_machine_code_dates_a_build_that_states_no_cuda(world, check):
    text = requirements(world, "static-ops==1.0")
    assert check(text, "--cuda", "11.8", on="a100").verdicts == {"static-ops": "fails"}
    assert check(text, "--cuda", "12.0", on="a100").verdicts == {"static-ops": "native"}


@pytest.mark.parametrize(
    ("torch", "version", "verdicts"),
    [
        ("2.8.0", "0.49", "fails native"),
        ("2.5.1", "0.49", "unknown unknown"),
        ("2.5.1", "0.50", "native fails"),
    ],
)
def test_a_library_for_each_cuda_is_judged_by_torchs(world, check, torch, version, verdicts):
    text = requirements(world, f"torch=={torch}", f"bitsandbytes=={version}")
    assert check(text, on="v100 rtx5090").verdicts["bitsandbytes"] == verdicts


def test_a_cpu_jaxlib_is_a_warning(world, check):
    result = check(explicit(world, "jaxlib"))
    assert result.code == 0
    assert "jaxlib 0.4 cpu_py311_0 is a CPU build" in result.json["warnings"][0]
