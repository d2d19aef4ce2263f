"""Whether there is one torch, and whether each extension can load into it."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from envforge.diagnose.doctor.finding import Finding
from envforge.diagnose.doctor.subject import Subject
from envforge.matrix.elf import Binary, Symbols, read_symbols
from envforge.matrix.extensions import TorchBuild
from envforge.matrix.installed import Installed
from envforge.matrix.pairs import Conflict, ConflictKind
from envforge.model.package import Package
from envforge.model.release import Release
from envforge.model.roles import Role, role_of
from envforge.model.target import Target
from envforge.system.files import read_text

_TORCH_LIBRARY = re.compile(r"lib(?:c10|torch)(?:_(?:cpu|python|cuda|cuda_cu|cuda_cpp))?\.so")
# Mangled names in torch's namespaces: functions, const methods, vtables and type information.
_TORCH_SYMBOLS = (
    b"aoti_torch_",
    *(
        kind + namespace
        for kind in (b"_ZN", b"_ZNK", b"_ZNR", b"_ZNO", b"_ZNKR", b"_ZTVN", b"_ZTIN")
        for namespace in (b"3c10", b"2at", b"5torch", b"6caffe2")
    ),
)
_NEW_STRING = re.compile(r"St7__cxx11|B5cxx11")
_OLD_STRING = re.compile(r"[KEPRI_]Ss")
_MISFIT_CODES = {
    ConflictKind.TORCH_VERSION: "extension-torch-mismatch",
    ConflictKind.TORCH_CUDA: "extension-cuda-mismatch",
    ConflictKind.TORCH_ABI: "abi-mismatch",
}


def two_torches(subject: Subject, target: Target) -> Iterator[Finding]:
    if len(subject.torches) < 2:
        return
    *earlier, last = (one.package for one in subject.torches)
    others = " and ".join(f"{package} from {package.manager}" for package in earlier)
    yield Finding(
        code="two-torches",
        cause=f"There are two torches: {last} from {last.manager} overwrites {others}. What was "
        "installed for one does not fit the other, and their files may be mixed.",
        advice="Make a new environment in which conda and pip share one torch",
        command=subject.relock_command(target),
    )


class TorchLinks:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._read: dict[Path, Symbols] = {}

    def findings(
        self, torch: TorchBuild, misfits: dict[Package, Conflict], target: Target
    ) -> Iterator[Finding]:
        """One for each package, from its symbols, its metadata or both."""
        for installed in self._subject.in_use:
            package = installed.package
            if role_of(package.name) is Role.FRAMEWORK:
                continue
            if deepmd := _deepmd_fault(installed, torch):
                yield self._deepmd_finding(deepmd, target)
                continue
            code, unresolved = self._link_fault(installed, torch.package) or (None, None)
            misfit = misfits.get(package)
            stated = misfit.reason if misfit else None
            kind = misfit.kind if misfit else ConflictKind.TORCH_VERSION
            if stated or unresolved:
                yield Finding(
                    code=code or _MISFIT_CODES[kind],
                    cause=" ".join(f"{text}." for text in (stated, unresolved) if text),
                    advice=f"Lock torch and {package.name} together, so that it fits or is rebuilt",
                    command=self._subject.relock_command(target),
                )

    def _deepmd_finding(self, cause: str, target: Target) -> Finding:
        return Finding(
            code="deepmd-torch-mismatch",
            cause=cause,
            advice="Install the torch that it was built with, or rebuild it against this one",
            command=self._subject.relock_command(target, "--build", "deepmd-kit"),
        )

    @cached_property
    def _libraries(self) -> dict[str, Path]:
        return {
            binary.path.name: binary.path
            for installed, binaries in self._subject.binaries.items()
            if role_of(installed.package.name) is Role.FRAMEWORK
            for binary in binaries
        }

    def _symbols(self, path: Path) -> Symbols:
        if path not in self._read:
            self._read[path] = read_symbols(path, _TORCH_SYMBOLS)
        return self._read[path]

    @cached_property
    def _exported(self) -> frozenset[str]:
        return frozenset().union(*(self._symbols(p).exported for p in self._libraries.values()))

    def _link_fault(self, installed: Installed, torch: Package) -> tuple[str, str] | None:
        if not self._libraries:
            return None
        for binary in self._subject.binaries[installed]:
            wanted = [name for name in binary.needed if _TORCH_LIBRARY.fullmatch(name)]
            # A Python module may leave torch's libraries unnamed, since they are loaded by then.
            if not wanted and "-packages" not in str(binary.path):
                continue
            subject = f"{binary.path.name} in {installed.package.name} {installed.package.version}"
            if absent := [name for name in wanted if name not in self._libraries]:
                is_cpu = not any("cuda" in name for name in self._libraries)
                if is_cpu and (cuda := [name for name in absent if "cuda" in name]):
                    cause = f"{subject} needs {cuda[0]}, but {torch} is a CPU build"
                    return "extension-cuda-mismatch", cause
                return "extension-torch-mismatch", f"{subject} needs {absent[0]}; {torch} has none"
            if missing := self._unresolved(installed, binary):
                return self._explain(subject, missing, torch)
        return None

    def _unresolved(self, installed: Installed, binary: Binary) -> list[str]:
        imported = self._symbols(binary.path).imported
        missing = imported - self._exported if imported else imported
        if not missing:
            return []
        # Extensions add to torch's namespaces, for their own other libraries and for one another.
        neighbours = [other.path for other in self._subject.binaries[installed]]
        needs = (name for name in binary.needed if not _TORCH_LIBRARY.fullmatch(name))
        neighbours += filter(None, (self._subject.locate(name, binary) for name in needs))
        return sorted(missing.difference(*(self._symbols(path).exported for path in neighbours)))

    def _explain(self, subject: str, missing: list[str], torch: Package) -> tuple[str, str]:
        is_new = any(map(_NEW_STRING.search, self._exported))
        is_known = is_new or any(map(_OLD_STRING.search, self._exported))
        other_abi = list(filter((_OLD_STRING if is_new else _NEW_STRING).search, missing))
        example = (other_abi or missing)[0]
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        lack = f"{subject} has the undefined symbol {example}{more}, which {torch} does not export"
        if other_abi and is_known:
            flags = f"_GLIBCXX_USE_CXX11_ABI={int(not is_new)}, where torch has {int(is_new)}"
            return "abi-mismatch", f"{lack}: it was built with another C++ ABI ({flags})"
        return "extension-torch-mismatch", f"{lack}: it was built against another torch"


def _deepmd_fault(installed: Installed, torch: TorchBuild) -> str | None:
    path = installed.find("deepmd/lib/run_config.ini")
    config = read_text(path) if path else ""
    built = re.search(r"(?im)^PT_VERSION *= *(\d+\.\d+\S*)", config)
    if not built:
        return None
    name = f"{installed.package.name} {installed.package.version}"
    if Release(*map(int, re.findall(r"\d+", built[1])[:2])) != torch.series:
        return (
            f"{name} was built against torch {built[1]}, but {torch.package} is installed, so its "
            "custom op cannot load."
        )
    abi = re.search(r"(?im)^PT_CXX11_ABI_FLAG *= *([01])", config)
    if abi and torch.cxx11_abi not in (None, abi[1] == "1"):
        return (
            f"{name} was built with CXX11_ABI_FLAG={abi[1]}, but {torch.package} has the other "
            "C++ ABI, so its custom op cannot load."
        )
    return None
