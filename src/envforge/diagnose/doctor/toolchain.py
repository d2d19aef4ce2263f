"""Whether the nvcc and gcc that a source build would find fit the environment's torch."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from envforge.compat.environment import FrameworkBuild
from envforge.diagnose.doctor.finding import Diagnosis, Finding
from envforge.diagnose.doctor.subject import Subject
from envforge.hardware import compilers
from envforge.model.names import Names
from envforge.model.package import version_key
from envforge.model.release import Release
from envforge.system import process

_NVCC_PACKAGES = ("cuda-nvcc", "cuda-nvcc-impl", "cuda-nvcc_linux-*", "cudatoolkit-dev")
_GCC_PACKAGES = ("gxx_impl_linux-*", "gxx_linux-*", "gxx", "gcc_impl_linux-*", "gcc_linux-*", "gcc")
_NVCC_BANNER = re.compile(rb"release (\d+\.\d+)")
_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class _Compiler:
    version: Release
    origin: str
    is_chosen: bool  # installed here or named by a variable, rather than merely on PATH


def check_toolchain(subject: Subject, torch: FrameworkBuild) -> Diagnosis:
    """A compiler that only happens to be on PATH gets a note: it harms nothing until a build."""
    diagnosis = Diagnosis()
    standard = torch.cxx_standard or compilers.torch_cxx_standard(torch.series)
    cuda = torch.cuda
    nvcc = _find_nvcc(subject) if cuda else None
    gcc = _find_gcc(subject)

    def report(faults: list[str], origin: str, is_chosen: bool, code: str, command: str) -> None:
        cause = f"{'; '.join(faults)} ({origin}), so extensions of {torch.package} cannot be built."
        if faults and is_chosen:
            finding = Finding(code=code, cause=cause, advice="Use one that fits", command=command)
            diagnosis.findings.append(finding)
        elif faults:
            diagnosis.notes.append(cause)

    if nvcc and cuda:
        faults = list(compilers.nvcc_faults(nvcc.version, cuda, standard))
        install = subject.install_command("conda", f"cuda-nvcc={cuda}")
        command = f"{install} && export CUDA_HOME={shlex.quote(str(subject.prefix.path))}"
        if cuda.major < 12 or subject.prefix.venv_config:  # conda-forge has no nvcc before 12
            command = f"export CUDA_HOME=/usr/local/cuda-{cuda}"
        report(faults, nvcc.origin, nvcc.is_chosen, "nvcc-torch-mismatch", command)
        nvcc = None if faults else nvcc
    if gcc:
        nvcc_version = nvcc.version if nvcc else None
        faults = list(compilers.gcc_faults(gcc.version.major, nvcc_version, standard, torch.series))
        least = compilers.least_gcc(standard, torch.series)
        is_old = gcc.version.major < least
        wanted = f"gxx={compilers.max_gcc(nvcc_version)}" if nvcc_version else f"gxx>={least}"
        command = subject.install_command("conda", wanted)
        if subject.prefix.venv_config:
            command = f"export CXX=g++-{compilers.max_gcc(nvcc_version) if nvcc_version else least}"
        is_chosen = bool(nvcc and nvcc.is_chosen) or (is_old and gcc.is_chosen)
        code = "compiler-too-old" if is_old else "compiler-too-new"
        report(faults, gcc.origin, is_chosen, code, command)
    return diagnosis


def _installed(subject: Subject, patterns: tuple[str, ...]) -> _Compiler | None:
    for package in (one.package for one in subject.in_use):
        if package.manager == "conda" and package.name in Names(*patterns):
            version = version_key(package.version)
            return _Compiler(Release(version.major, version.minor), f"package {package.name}", True)
    return None


def _find_nvcc(subject: Subject) -> _Compiler | None:
    """In torch's order: CUDA_HOME, CUDA_PATH, then PATH as activation leaves it."""
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        home = subject.variables.get(variable)
        if home and (found := _nvcc_version(subject, Path(home, "bin", "nvcc"))):
            return _Compiler(found, f"{variable}={home}", True)
    if packaged := _installed(subject, _NVCC_PACKAGES):
        return packaged
    own = subject.prefix.path / "bin" / "nvcc"
    if found := _nvcc_version(subject, own):
        # Triton brings cuda-nvcc-tools for its ptxas, with no thought of compiling.
        return _Compiler(found, str(own), subject.named("cuda-nvcc-tools") is None)
    on_path = shutil.which("nvcc", path=subject.variables.get("PATH"))
    found = _nvcc_version(subject, Path(on_path)) if on_path else None
    return _Compiler(found, f"{on_path}, on PATH", False) if found else None


def _nvcc_version(subject: Subject, path: Path) -> Release | None:
    """Read from the text in nvcc's binary. A wrapper script has none, so it is run instead."""
    if not os.access(path, os.R_OK) or not path.is_file():
        return None
    banner = _NVCC_BANNER.search(path.read_bytes())
    banner = banner or _NVCC_BANNER.search(_ask_version(subject, path))
    return Release.parse(banner[1].decode()) if banner else None


def _find_gcc(subject: Subject) -> _Compiler | None:
    if packaged := _installed(subject, _GCC_PACKAGES):
        return packaged
    named = subject.variables.get("CXX")
    path = shutil.which(named or "g++", path=subject.variables.get("PATH"))
    banner = _ask_version(subject, Path(path)) if path else b""
    found = re.match(rb"\S*(?:[gc]\+\+|gcc)\S* \(.*\) (\d+\.\d+)", banner)
    origin = f"CXX={named}" if named else f"{path}, on PATH"
    return _Compiler(Release.parse(found[1].decode()), origin, bool(named)) if found else None


def _ask_version(subject: Subject, program: Path) -> bytes:
    """Empty for the environment's own programs, which doctor never runs."""
    if subject.holds(program):
        return b""
    try:
        done = process.run([program, "--version"], subject.variables, seconds=_TIMEOUT_SECONDS)
    except OSError:
        return b""
    return done.stdout.encode()
