"""Two-part version numbers."""

from typing import Self


class Release(tuple[int, int]):
    """A `major.minor` number: a CUDA level, a glibc, a Python or a framework's series."""

    __slots__ = ()

    def __new__(cls, major: int, minor: int) -> Self:
        return super().__new__(cls, (major, minor))

    @classmethod
    def parse(cls, text: str) -> Self:
        major, minor, *_ = (*text.split("."), "0")
        return cls(int(major), int(minor))

    @property
    def major(self) -> int:
        return self[0]

    @property
    def minor(self) -> int:
        return self[1]

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Capability(Release):
    """A GPU's compute capability."""

    @property
    def arch(self) -> str:
        return f"sm_{self.major}{self.minor}"
