"""GPU code, drivers, torch and its extensions."""

import shlex
import shutil
import sys

import pytest

from envforge.hardware import detection
from envforge.hardware.machine import NO_DRIVER, Machine


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(detection, "_detect_gpus", lambda _: Machine(problem=NO_DRIVER))


def test_a_healthy_environment_has_no_finding_and_is_never_run(env, compiler, doctor):
    env.conda_torch()
    env.pip("torch-scatter", "2.1.2", {"torch_scatter/_ops.so": compiler.extension()})
    before = sorted(env.path.rglob("*"))
    assert doctor(env) == {}
    assert sorted(env.path.rglob("*")) == before


def test_a_real_torch_has_no_false_finding(envforge):
    pytest.importorskip("torchgen")
    outcome = envforge("doctor", "-p", sys.prefix, "--cpu", "--json")
    assert (outcome.code, outcome.json["findings"]) == (0, [])


def test_without_a_gpu_it_runs_the_other_checks_and_says_so(env, envforge, no_gpu, monkeypatch):
    env.pip_torch("2.1.2", cuda=None)
    env.pip("numpy", "2.0.0")
    monkeypatch.setenv("CONDA_PREFIX", str(env.path))
    outcome = envforge("doctor", "--json")
    assert [finding["code"] for finding in outcome.json["findings"]] == ["bad-pair"]
    assert "--gpu" in outcome.json["skipped"][0]


def test_code_missing_for_the_gpu(venv, doctor):
    venv.pip_torch("2.4.0", "11.7", ("sm_70", "sm_86"))
    [finding] = doctor(venv).values()
    assert finding["code"] == "missing-gpu-code"
    assert "no code for sm_90 (it has sm_70, sm_86)" in finding["cause"]
    assert doctor(venv, "--gpu", "rtx4090", "--driver", "550") == {}


def test_an_extension_that_make_installed_for_another_gpu(env, compiler, doctor):
    env.conda_torch()
    env.write({"NNPOps/_ops.so": compiler.extension(archs=("sm_52",))}, env.site)
    assert "nnpops" in doctor(env)["missing-gpu-code"]["cause"]


def test_ptx_alone_is_a_fault_unless_allowed(venv, doctor):
    venv.pip_torch(archs=("sm_80", "compute_80"))
    assert list(doctor(venv)) == ["ptx-only"]
    assert doctor(venv, "--gpu", "h100", "--driver", "550", "--allow-jit") == {}


def test_a_driver_is_too_old_only_if_it_is_known(venv, doctor):
    venv.pip_torch(cuda="13.0")
    assert "needs driver 580" in doctor(venv)["driver-too-old"]["cause"]
    assert doctor(venv, "--gpu", "h100") == {}


def test_openmm_with_an_nvrtc_newer_than_the_driver(env, doctor):
    env.conda("cuda-nvrtc", "12.9.86")
    env.conda("openmm", "8.2.0", depends=["cuda-nvrtc >=12.0", "cuda-version >=12.0,<13"])
    [finding] = doctor(env).values()
    assert "PTX from CUDA 12.9" in finding["cause"]


def test_every_saved_target_is_checked(venv, doctor, tmp_path):
    venv.pip_torch()
    targets = "new: {gpus: [h100], driver: '550'}, old: {gpus: [v100], driver: '550'}"
    (tmp_path / "targets.yml").write_text(f"version: 1\ntargets: {{{targets}}}\n")
    assert "--target old" in doctor(venv, "--all-targets")["missing-gpu-code"]["command"]


def test_cpu_builds_are_faults_only_for_a_gpu(venv, compiler, doctor):
    venv.pip_torch(cuda=None)
    venv.pip("torch-scatter", "2.1.2", {"torch_scatter/_ops.so": compiler.extension(archs=())})
    assert "torch-scatter" in doctor(venv)["cpu-build"]["cause"]
    assert doctor(venv, "--cpu") == {}


@pytest.mark.parametrize("version", ["2.5.1", "2.6.0"])
def test_pip_overwrites_condas_torch(env, doctor, version):
    env.conda_torch()
    shutil.rmtree(env.site / "torch-2.5.1.dist-info")
    env.pip_torch(version)
    [finding] = doctor(env).values()
    assert finding["code"] == "two-torches"
    assert f"torch {version} from pip overwrites pytorch 2.5.1" in finding["cause"]
    assert shlex.split(finding["command"])[-1] == f"{env.path}-new"


def test_an_extension_built_against_another_torch(venv, compiler, doctor):
    venv.pip_torch()
    venv.pip("fast-ops", "1.0", {"fast_ops/_ops.so": compiler.extension(calls="since_2_6")})
    [finding] = doctor(venv).values()
    assert finding["code"] == "extension-torch-mismatch"
    assert "_ZN3c109since_2_6Ev, which torch 2.5.1 does not export" in finding["cause"]


def test_an_extension_whose_version_names_another_torch(venv, compiler, doctor):
    venv.pip_torch()
    venv.pip("torch-sparse", "0.6.18+pt24cu124", {"torch_sparse/_ops.so": compiler.extension()})
    assert "against torch 2.4" in doctor(venv)["extension-torch-mismatch"]["cause"]


def test_an_extension_may_take_torch_symbols_from_its_own_libraries(venv, compiler, doctor):
    venv.pip_torch()
    own = compiler.library("libown.so", "namespace c10 { int since_2_6() { return 0; } }")
    venv.pip("ops", "1", {"ops/_ops.so": compiler.extension(calls="since_2_6"), "ops/own.so": own})
    assert doctor(venv) == {}


def test_an_extension_with_the_other_abi(env, compiler, doctor):
    env.conda_torch()
    env.pip("fast-ops", "1.0", {"fast_ops/_ops.so": compiler.extension(abi=0)})
    [finding] = doctor(env).values()
    assert finding["code"] == "abi-mismatch"
    assert "_GLIBCXX_USE_CXX11_ABI=0, where torch has 1" in finding["cause"]


def test_an_extension_built_for_another_cuda(venv, compiler, doctor):
    venv.pip_torch()
    extension = compiler.extension(needs=(compiler.library("libcudart.so.11.0"),))
    venv.pip("fast-ops", "1.0", {"fast_ops/_ops.so": extension})
    assert "for CUDA 11" in doctor(venv)["extension-cuda-mismatch"]["cause"]


def test_a_cuda_extension_beside_a_cpu_torch(venv, compiler, doctor):
    venv.pip_torch(cuda=None)
    extension = compiler.extension(needs=(compiler.torch_cuda("sm_80", "sm_90"),))
    venv.pip("fast-ops", "1.0", {"fast_ops/_ops.so": extension})
    assert "libtorch_cuda.so" in doctor(venv, "--cpu")["extension-cuda-mismatch"]["cause"]


def test_a_known_bad_pair_comes_with_the_pin(env, doctor):
    env.pip_torch("2.2.2", "12.1")
    env.conda("numpy", "2.1.0")
    command = doctor(env)["bad-pair"]["command"]
    assert shlex.split(command) == ["conda", "install", "-p", str(env.path), "numpy<2"]


@pytest.mark.parametrize(
    ("built", "abi", "words"),
    [("2.11.0", 1, "torch 2.11.0"), ("2.5.0", 0, "ABI"), ("2.5.0", 1, "")],
)
def test_deepmd_is_bound_to_one_torch(venv, doctor, built, abi, words):
    venv.pip_torch()
    config = f"[CONFIG]\nPT_VERSIOn = {built}\nPT_CXX11_ABI_FLAG = {abi}\n"
    venv.pip("deepmd-kit", "3.2.0", {"deepmd/lib/run_config.ini": config})
    findings = doctor(venv)
    assert words in findings["deepmd-torch-mismatch"]["cause"] if words else findings == {}


def test_a_truncated_library_is_named(venv, doctor):
    venv.pip_torch()
    library = venv.site / "torch/lib/libtorch_cuda.so"
    data = library.read_bytes()
    library.write_bytes(data[: data.index(bytes.fromhex("50ED55BA")) + 100])
    assert list(doctor(venv)) == ["damaged-package"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no environment is active"),
        (["-p", "gone"], "does not exist"),
        (["-p", "."], "not a conda"),
    ],
)
def test_no_environment_is_exit_2(envforge, arguments, message):
    outcome = envforge("doctor", "--cpu", *arguments)
    assert outcome.code == 2
    assert message in outcome.err
