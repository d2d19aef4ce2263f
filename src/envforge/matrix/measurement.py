"""What was read from one file. This is the matrix's row, bundled or cached."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from envforge.model.archs import Arch

FORMAT_VERSION = 1

Method = Literal["full-scan", "sample", "arch-list", "contents"]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    source: str
    filename: str
    sha256: str | None
    name: str
    version: str
    platform: str
    method: Method
    cuda: str | None = None
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    partial_sass: tuple[str, ...] = ()  # targets that only some kernels have
    # Libraries that lack one of `sass`, with all the targets that they do have.
    narrower_libraries: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    # Where it ships one library for each CUDA release and loads torch's: the targets of each.
    by_toolkit: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    writes_ptx: bool = False  # has NVRTC write PTX at run time, and never machine code
    links_torch: bool = False
    stable_torch_abi: bool = False  # calls only torch's C interface, which later versions keep
    torch: str | None = None  # the torch series that it was built against
    cxx11_abi: bool | None = None
    cxx_standard: int | None = None

    @property
    def has_kernels(self) -> bool:
        return bool(self.sass or self.ptx)

    def variants(self) -> list[Self]:
        """What each of `by_toolkit` would be as a build of its own; else just this build."""
        return [
            replace(
                self,
                cuda=cuda,
                sass=tuple(arch for arch in archs if not Arch.parse(arch).is_ptx),
                ptx=tuple(arch for arch in archs if Arch.parse(arch).is_ptx),
                partial_sass=(),
                by_toolkit={},
            )
            for cuda, archs in self.by_toolkit.items()
        ] or [self]

    def to_row(self) -> dict[str, Any]:
        """Leaves out empty fields, except the ABI, where False is a finding."""
        row = asdict(self)
        return {
            key: value
            for key, value in row.items()
            if value or key == "sha256" or (key == "cxx11_abi" and value is not None)
        }

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        fields = {
            key: _archs(value) if isinstance(value, list) else value
            for key, value in {"source": "", "version": "", "platform": "", **row}.items()
            if key in cls.__dataclass_fields__
        }
        for key in ("narrower_libraries", "by_toolkit"):
            fields[key] = {name: _archs(archs) for name, archs in row.get(key, {}).items()}
        return cls(**fields)  # type: ignore[arg-type]


def _archs(names: list[str]) -> tuple[str, ...]:
    for name in names:
        Arch.parse(name)
    return tuple(names)
