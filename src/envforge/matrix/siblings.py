"""Siblings: builds that differ only in Python or BLAS, and so hold the same GPU code."""

import re
from collections.abc import Iterable
from functools import cache

from envforge.matrix.measurement import Measurement
from envforge.model.package import Package, parse_conda_filename
from envforge.model.profile import profile_of

_HASH = re.compile(r"h[0-9a-f]{7}")
_PYTHON_OR_BLAS = re.compile(
    r"py\d+(\.\d+)?|cp\d+[mt]?|(?<![a-z])(mkl|generic|openblas)|h[0-9a-f]{7}|[_.]"
)


def siblings(package: Package, among: Iterable[Measurement]) -> list[Measurement]:
    """`among` are builds of the same package. Full scans come first."""
    identity = (package.version, package.source, package.platform)
    found = [
        build
        for build in among
        if (build.version, build.source, build.platform) == identity
        and _flavour(build.filename) == _flavour(package.filename)
    ]
    # The same file name with another hash is a rebuild, about which nothing is known.
    if any(m.filename == package.filename and m.sha256 != package.sha256 for m in found):
        return []
    if package.manager == "conda":
        found = [build for build in found if _hash_hides_nothing(package, build)]
    return sorted(found, key=lambda build: (build.method != "full-scan", build.filename))


def build_of(filename: str) -> str:
    """The build string in a conda file name; empty for a wheel."""
    parts = parse_conda_filename(filename)
    return parts.build if parts else ""


def build_number(filename: str) -> int:
    """The number that ends a conda build string; 0 if there is none."""
    match = re.search(r"(?:^|_)(\d+)(?:_[a-z]+)?$", build_of(filename))
    return int(match[1]) if match else 0


@cache
def _flavour(filename: str) -> tuple[str, int]:
    """What siblings share. conda-forge adds hundreds to a build number to rank BLAS and CUDA."""
    build = re.sub(r"(?:^|_)\d+$", "", build_of(filename))
    return _PYTHON_OR_BLAS.sub("", build), build_number(filename) % 100


def _hash_hides_nothing(package: Package, build: Measurement) -> bool:
    """Whether two builds' hashes can be ignored: nccl's for CUDA 12 and 13 differ in no more."""
    own, other = build_of(package.filename), build_of(build.filename)
    if own == other:
        return True
    profile = profile_of(package)
    stated, found = str(profile.toolkit or "").split("."), (build.cuda or "").split(".")
    return (
        _HASH.sub("", own) != _HASH.sub("", other)
        and all(a == b for a, b in zip(stated, found, strict=False))
        and build.built_against in (None, str(profile.built_against))
    )
