import io
import itertools
import re
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envforge.matrix import fatbin
from envforge.matrix.fatbin import Container, read_containers
from envforge.model.archs import Arch
from envforge.sources.archive import CorruptBinary
from support.fatbins import MAGIC, container, entry
from support.tools import require_tool

ARCHS = ["sm_35", "sm_70", "sm_90", "sm_90a", "sm_100f", "sm_121", "compute_75", "compute_90a"]

junk = st.binary(max_size=100).filter(lambda data: MAGIC[:1] not in data)
# A payload may hold anything, a whole container included.
payloads = st.binary(max_size=80) | st.just(container("sm_52"))
entries = st.lists(
    st.tuples(st.sampled_from(ARCHS), payloads, st.sampled_from([48, 64, 80, 184])),
    min_size=1,
    max_size=4,
)
chunkings = st.lists(st.integers(1, 200), min_size=1, max_size=5)


def pack(parts):
    body = b"".join(entry(*part) for part in parts)
    return MAGIC + struct.pack("<Q", len(body)) + body


def read(data, chunks=(1 << 20,)):
    stream, sizes = io.BytesIO(data), itertools.cycle(chunks)
    return list(read_containers(lambda _: stream.read(next(sizes)), "lib.so"))


@given(st.lists(st.tuples(junk, entries), max_size=4), junk, chunkings)
def test_finds_exactly_what_was_packed_in_any_chunks_among_any_junk(pieces, tail, chunks):
    data = b"".join(before + pack(parts) for before, parts in pieces) + tail
    assert read(data, chunks) == [
        Container(frozenset(part[0] for part in parts), sum(len(part[1]) for part in parts))
        for _, parts in pieces
    ]


@given(entries, st.data(), chunkings)
def test_a_cut_after_the_size_field_is_an_error(parts, draws, chunks):
    data = pack(parts)
    with pytest.raises(CorruptBinary, match=r"lib\.so ends inside"):
        read(data[: draws.draw(st.integers(16, len(data) - 1))], chunks)


@given(entries, st.data(), chunkings)
def test_damage_gives_valid_targets_or_a_clear_error_whatever_the_chunks(parts, draws, chunks):
    data = bytearray(pack(parts) * 2)
    for _ in range(draws.draw(st.integers(1, 4))):
        data[draws.draw(st.integers(0, len(data) - 1))] = draws.draw(st.integers(0, 255))

    def outcome(sizes):
        try:
            return [sorted(map(Arch.parse, found.archs)) for found in read(bytes(data), sizes)]
        except CorruptBinary as error:
            return error.message

    assert outcome(chunks) == outcome([1 << 20])


@pytest.mark.parametrize("after", [bytes(80), b"some text that follows the constant" * 3, b""])
def test_the_magic_as_a_constant_is_no_container(after):
    assert read(container("sm_80") + MAGIC + after) == [Container(frozenset({"sm_80"}), 64)]


def test_link_time_code_is_not_a_target():
    body = b"\x08" + entry("sm_90")[1:] + entry("sm_80")
    assert read(MAGIC + struct.pack("<Q", len(body)) + body)[0].archs == {"sm_80"}


@pytest.mark.parametrize(
    ("size", "payload", "fault"),
    [(2**64 - 1, 2**63, "ends inside"), (100, 2**63, "do not add up"), (2**63, 64, "ends inside")],
)
def test_huge_sizes_are_errors_and_allocate_nothing(size, payload, fault):
    body = bytearray(entry("sm_80"))
    struct.pack_into("<Q", body, 8, payload)
    with pytest.raises(CorruptBinary, match=fault):
        read(MAGIC + struct.pack("<Q", size) + body)


@pytest.mark.parametrize("unit", [MAGIC, container("sm_80", payload=0)])
def test_a_flood_of_headers_is_refused(unit, monkeypatch):
    monkeypatch.setattr(fatbin, "MAX_HEADERS", 100)
    with pytest.raises(CorruptBinary, match="over 100 headers"):
        read(unit * 200)


def test_agrees_with_cuobjdump_on_what_nvcc_writes(tmp_path, envforge):
    nvcc, cuobjdump = require_tool("nvcc"), require_tool("cuobjdump")
    offered = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    if "sm_121" not in offered:
        pytest.skip("this nvcc is older than 12.9")
    (tmp_path / "k.cu").write_text("__global__ void twice(float *x) { x[threadIdx.x] *= 2; }\n")
    codes = ["sm_75", "sm_90a", "sm_100f", "compute_80"]
    flags = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    command = [nvcc, "-c", "k.cu", "-o", "k.o", "-Xfatbin=-compress-all", *flags]
    subprocess.run(command, check=True, timeout=120)

    def listed(flag):
        listing = subprocess.check_output([cuobjdump, flag, "k.o"], text=True)
        return sorted(re.findall(r"\.sm_(\d+)", listing))

    found = envforge("matrix", "measure", "k.o", "--json").json
    assert found["sass"] + found["ptx"] == codes
    # cuobjdump leaves out some suffixes, so it vouches for the numbers only.
    assert sorted(re.findall(r"\d+", " ".join(found["sass"]))) == listed("--list-elf")
    assert re.findall(r"\d+", " ".join(found["ptx"])) == listed("--list-ptx")
