import bz2
import io
import random
import struct
import tarfile
import tracemalloc
import zipfile

import pytest
import zstandard

from envforge.matrix.measure import measure
from envforge.model.package import Package
from envforge.sources import archive
from envforge.sources.archive import CorruptBinary
from envforge.system.settings import Settings
from support import fatbins
from support.registry import Channel, Index

KINDS = [".conda", ".tar.bz2", ".whl"]
NOISE = random.Random(1).randbytes(3000)
LIBRARY = fatbins.library(NOISE, fatbins.container("sm_80", "sm_90", "compute_90"), NOISE[::-1])


def build(tmp_path, kind, library=LIBRARY):
    files = {"lib/libtool.so": library}
    if kind == ".whl":
        return Index(tmp_path / "index").add("tool", "1.0", files=files)
    return Channel(tmp_path / "channel").add("tool", "1.0", files=files, suffix=kind)


def scan(path, sha256=None):
    manager = "pip" if path.suffix == ".whl" else "conda"
    package = Package(manager=manager, name="tool", version="1", url=path.as_uri(), sha256=sha256)
    return measure(package, lambda _: None, Settings.load().http, full=True)


def conda_around(tmp_path, kind, tar):
    path = tmp_path / f"tool-1-0{kind}"
    if kind == ".tar.bz2":
        path.write_bytes(bz2.compress(tar, 1))
        return path
    with zipfile.ZipFile(path, "w") as outer:
        outer.writestr("info-tool.tar.zst", zstandard.compress(bytes(1024)))
        outer.writestr("pkg-tool.tar.zst", zstandard.compress(tar))
    return path


def header(name, size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize("kind", KINDS)
def test_every_truncation_is_an_error(tmp_path, kind):
    path = build(tmp_path, kind)
    data = path.read_bytes()
    assert scan(path).sass == ("sm_80", "sm_90")
    for length in {*range(0, len(data), 131), *range(len(data) - 30, len(data))}:
        path.write_bytes(data[:length])
        with pytest.raises(CorruptBinary, match="truncated or corrupt"):
            scan(path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_byte_is_an_error_or_changes_no_target(tmp_path, kind):
    path, draw = build(tmp_path, kind), random.Random(2)
    data, errors = path.read_bytes(), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[draw.randrange(len(data))] ^= draw.randrange(1, 256)
        path.write_bytes(damaged)
        try:
            found = scan(path)
        except CorruptBinary:
            errors += 1
        else:
            assert (found.sass, found.ptx) == (("sm_80", "sm_90"), ("compute_90",))
    assert errors > 200


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_library_in_a_sound_archive_is_named(tmp_path, kind):
    with pytest.raises(CorruptBinary, match=r"lib/libtool\.so ends inside"):
        scan(build(tmp_path, kind, LIBRARY[:3300]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_hash_is_an_error(tmp_path, kind):
    with pytest.raises(CorruptBinary, match=r"not the 0+ that is listed"):
        scan(build(tmp_path, kind), sha256="0" * 64)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize(
    ("tar", "fault"),
    [
        (header("lib/a.so", 1 << 50), "claims to unpack to"),
        (header("name", 1 << 40, tarfile.GNUTYPE_LONGNAME) + bytes(6 << 20), "header is far"),
        (header("lib/run_config.ini", 1 << 30) + bytes(1024), "far larger than any real one"),
        (header("a.txt", 0) * 60 + bytes(1024), "over 50 files"),
        (header("a.txt", 0) + b"x" * 512 + header("lib/a.so", 0) + bytes(1024), "damaged"),
    ],
    ids=["member", "header", "text", "count", "garbled"],
)
def test_hostile_tars_are_refused(tmp_path, monkeypatch, kind, tar, fault):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 50)
    with pytest.raises(CorruptBinary, match=fault):
        scan(conda_around(tmp_path, kind, tar))


def test_a_wheel_that_claims_a_huge_size_is_refused(tmp_path):
    path = build(tmp_path, ".whl")
    data, at = bytearray(path.read_bytes()), 0
    while (at := data.find(b"PK\1\2", at + 1)) > 0:
        struct.pack_into("<I", data, at + 24, 0xFFFF_FFF0)
    path.write_bytes(data)
    with pytest.raises(CorruptBinary, match="claims to unpack to"):
        scan(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_methods_with_unbounded_memory_are_refused(tmp_path, method):
    path = tmp_path / "tool-1-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(path, "w", method) as wheel:
        wheel.writestr("libtool.so", LIBRARY)
    with pytest.raises(CorruptBinary, match="compression method"):
        scan(path)


@pytest.mark.parametrize("kind", [".conda", ".whl"])
def test_memory_does_not_grow_with_the_package(tmp_path, kind):
    path = build(tmp_path, kind, fatbins.library(fatbins.container("sm_80", payload=40 << 20)))
    tracemalloc.start()
    try:
        assert scan(path).sass == ("sm_80",)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_nothing_is_unpacked(tmp_path):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        entry = tarfile.TarInfo("../libout.so")
        entry.size = len(LIBRARY)
        tar.addfile(entry, io.BytesIO(LIBRARY))
    assert scan(conda_around(tmp_path, ".conda", buffer.getvalue())).has_kernels
    assert not list(tmp_path.parent.glob("libout.so"))
