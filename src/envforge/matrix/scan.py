"""Reading a package's members, and reducing what they hold to what the package supports."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import IO

from envforge.matrix.binary import ABI_MARKS, symbol_prefixes
from envforge.matrix.fatbin import MAGIC, Container, read_containers
from envforge.model.archs import Arch, best_arch, sort_archs
from envforge.model.framework import frameworks
from envforge.model.roles import KeyLibraries, package_facts
from envforge.sources.archive import Member

BINARY_STARTS = (b"\x7fELF", MAGIC, b"!<arch>\n")
_BINARY_NAME = re.compile(r"[^.]+|.*\.(so(\.[\d.]+)?|fatbin|bin|exe|x)")

_NAMED_FOR_TOOLKIT = re.compile(r"(.*[_-]cuda)(1\d)(\d)\.so")

# Symbol tables sit at the start of a library, or at its end once patchelf has moved them.
_SYMBOL_ZONE = 24 << 20
_MARKER_OVERLAP = 256
_MARKERS = {
    "cudart": re.compile(rb"libcudart(?:-[0-9a-f]{8})?\.(?:[0-9a-f]{8}\.)?so\.(\d\d?)"),
    "nvrtc_ptx": re.compile(rb"nvrtcGetPTX"),
    "nvrtc_cubin": re.compile(rb"nvrtcGetCUBIN"),
}

_SAMPLE_CONTAINERS = 20
_SMALL_SAMPLE_CONTAINERS = 8
_SMALL_SAMPLE_BYTES = 32 << 20
_LARGE_LIBRARY = 64 << 20


@cache
def _markers() -> dict[str, re.Pattern[bytes]]:
    """Strings to look for. A framework's are named "torch" for its libraries, and "torch.KIND"."""
    patterns = {}
    for name, framework in frameworks().items():
        patterns[name] = framework.libraries and rf"(?:{framework.libraries})\0"
        patterns[f"{name}.stable"] = framework.stable_prefix
        patterns[f"{name}.unstable"] = framework.unstable_symbols
        for abi, mark in ABI_MARKS.items() if framework.namespaces else ():
            start = symbol_prefixes(framework)[0]
            patterns[f"{name}.abi{abi:d}"] = rf"{start}\w{{0,200}}?(?:{mark.pattern})"
    return _MARKERS | {name: re.compile(text.encode()) for name, text in patterns.items() if text}


@dataclass
class Tally:
    """Payload bytes and container counts for each exact set of targets."""

    payload: Counter[frozenset[str]] = field(default_factory=Counter)
    containers: Counter[frozenset[str]] = field(default_factory=Counter)

    def add(self, container: Container) -> None:
        self.payload[container.archs] += container.payload_bytes
        self.containers[container.archs] += 1

    @property
    def union(self) -> frozenset[str]:
        return frozenset().union(*self.payload)

    def is_settled(self) -> bool:
        """Whether the containers so far agree well enough to stand for the rest."""
        leader = core_targets([self])
        # Kernels for single chips often come first, and say nothing about the others.
        if all(Arch.parse(arch).suffix for arch in leader):
            return False
        seen, total = self.containers.total(), self.payload.total()
        if len(self.payload) == 1 and total >= _SMALL_SAMPLE_BYTES:
            return seen >= _SMALL_SAMPLE_CONTAINERS
        return (
            seen >= _SAMPLE_CONTAINERS
            and 2 * self.containers[leader] >= seen
            and 3 * self.payload[leader] >= 2 * total
        )


def core_targets(tallies: Iterable[Tally]) -> frozenset[str]:
    """The set with the most payload. A union overstates: stray kernels name more GPUs."""
    payload: Counter[frozenset[str]] = Counter()
    for tally in tallies:
        payload.update(tally.payload)
    return max(payload, key=lambda archs: (payload[archs], sorted(archs)), default=frozenset())


def is_binary(member: Member) -> bool:
    return member.size > 64 and _BINARY_NAME.fullmatch(member.name) is not None


class Scan:
    """What has been seen of one package so far."""

    def __init__(self, package_name: str) -> None:
        entries = package_facts().key_libraries
        self._key = next((e for e in entries if package_name in e.packages), KeyLibraries())
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.markers: dict[str, bytes] = {}
        self.sampled: str | None = None  # the library whose sample ended the scan

    def is_key(self, name: str) -> bool:
        """Whether this is the library whose targets are the whole package's."""
        return name in self._key.library

    def in_order(self, members: Iterable[Member]) -> list[Member]:
        """Those that are likeliest to settle a sample come first."""
        return sorted(members, key=lambda member: (not self.is_key(member.name), -member.size))

    def read_binary(self, member: Member, *, may_sample: bool) -> None:
        may_sample = may_sample and self._speaks_for_package(member)
        with member.open() as file:
            read = self._marking_reader(file, member.size)
            for container in read_containers(read, member.path):
                tally = self._tallies[member.name]
                tally.add(container)
                if may_sample and tally.is_settled():
                    self.sampled = member.name
                    return

    def targets(self) -> frozenset[str]:
        if self.sampled:
            return core_targets([self._tallies[self.sampled]])
        key = [tally for name, tally in self._tallies.items() if self.is_key(name)]
        return core_targets(key or self._tallies.values())

    def all_targets(self) -> frozenset[str]:
        return frozenset().union(*(tally.union for tally in self._tallies.values()))

    def narrower_libraries(self) -> dict[str, tuple[str, ...]]:
        supported = [Arch.parse(arch).capability for arch in self.targets()]
        return {
            name: sort_archs(tally.union)
            for name, tally in sorted(self._tallies.items())
            if not all(best_arch(tally.union, gpu, None) for gpu in supported)
        }

    def by_toolkit(self) -> dict[str, tuple[str, ...]]:
        """bitsandbytes has libbitsandbytes_cuda118.so, libbitsandbytes_cuda128.so and so on."""
        named = [m for name in sorted(self._tallies) if (m := _NAMED_FOR_TOOLKIT.fullmatch(name))]
        if len(named) < 2 or len({match[1] for match in named}) > 1:
            return {}
        return {f"{m[2]}.{m[3]}": sort_archs(core_targets([self._tallies[m[0]]])) for m in named}

    def _speaks_for_package(self, member: Member) -> bool:
        if any(self._key.library):
            return self.is_key(member.name) or member.name in self._key.stand_ins
        return member.size >= _LARGE_LIBRARY and not _NAMED_FOR_TOOLKIT.fullmatch(member.name)

    def _marking_reader(self, file: IO[bytes], size: int) -> Callable[[int], bytes]:
        """A `read` that notes the markers passing by. A file that is no binary reads as empty."""
        position = 0
        carried = b""

        def read(length: int) -> bytes:
            nonlocal position, carried
            chunk = file.read(length if position else min(length, 4096))
            if not position and not chunk.startswith(BINARY_STARTS):
                return b""
            if position < _SYMBOL_ZONE or size - position < _SYMBOL_ZONE:
                self._mark(carried + chunk)
                carried = chunk[-_MARKER_OVERLAP:]
            position += len(chunk)
            return chunk

        return read

    def _mark(self, data: bytes) -> None:
        for name, pattern in _markers().items():
            if name not in self.markers and (found := pattern.search(data)):
                self.markers[name] = found[found.lastindex or 0]
