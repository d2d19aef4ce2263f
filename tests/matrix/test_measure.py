import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.matrix.measure import measure
from envforge.model.package import Package
from envforge.system.network import Unavailable, Unreachable
from envforge.system.settings import Settings
from support.fatbins import container, library
from support.registry import NEW_ABI, OLD_ABI, Channel, Fault, Index, Server, extension, kernels

NOISE = random.Random(1).randbytes(1 << 20)
COMMON = ("sm_70", "sm_80", "sm_90")


def containers(count, *archs, size=64):
    return [container(*archs, payload=NOISE[i : i + size]) for i in range(count)]


def run(path, server=None, *, name="tool", full=False):
    url = f"{server.url}/{path.relative_to(server.folder)}" if server else path.as_uri()
    manager = "pip" if path.suffix == ".whl" else "conda"
    sizes = []
    package = Package(manager=manager, name=name, version="2.5.1", url=url)
    return measure(package, sizes.append, Settings.load().http, full=full), sum(sizes)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """libtorch in both kinds of archive that have range access; noise follows the kernels."""
    folder = tmp_path_factory.mktemp("large")
    code = [*containers(8, "sm_90a"), *containers(30, *COMMON, size=2000)]
    files = {"lib/libtorch_cuda.so": library(*code, random.Random(2).randbytes(12 << 20))}
    return folder, {
        ".conda": Channel(folder / "channel").add("libtorch", "2.5.1", files=files),
        ".whl": Index(folder / "index").add("libtorch", "2.5.1", files=files),
    }


@pytest.mark.parametrize("kind", [".conda", ".whl"])
def test_a_sample_reads_a_part_and_agrees_with_the_full_scan(large, kind):
    folder, paths = large
    with Server(folder) as server:
        sample, sample_bytes = run(paths[kind], server, name="libtorch")
        full, full_bytes = run(paths[kind], server, name="libtorch", full=True)
    assert (sample.method, full.method) == ("sample", "full-scan")
    assert sample.sass == full.sass == COMMON
    assert sample_bytes < full_bytes / 3
    assert full_bytes == paths[kind].stat().st_size


@pytest.mark.parametrize("kind", [".conda", ".whl"])
def test_a_server_without_ranges_is_read_once(large, kind):
    folder, paths = large
    with Server(folder, ranges=False) as server:
        found, size = run(paths[kind], server, name="libtorch")
    assert (found.sass, size, len(server.log)) == (COMMON, paths[kind].stat().st_size, 1)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_tar_bz2_is_read_from_any_server(tmp_path, ranges):
    files = {"bin/tool": kernels("sm_80")}
    path = Channel(tmp_path / "c").add("tool", "1", files=files, suffix=".tar.bz2")
    with Server(tmp_path, ranges=ranges) as server:
        assert run(path, server)[0].sass == ("sm_80",)


@pytest.mark.parametrize("full", [True, False])
def test_cut_downloads_are_retried_a_bounded_number_of_times(large, full):
    folder, paths = large
    with Server(folder, faults=[Fault(".conda", "cut", 2)]) as server:
        assert run(paths[".conda"], server, name="libtorch", full=full)[0].sass == COMMON
    with (
        Server(folder, faults=[Fault(".conda", "cut")]) as server,
        pytest.raises(Unreachable, match="cut off"),
    ):
        run(paths[".conda"], server, full=full)
    assert len(server.log) == 1 + Settings.load().retries


def test_a_missing_file_is_unavailable(tmp_path):
    with Server(tmp_path) as server, pytest.raises(Unavailable, match="404"):
        run(tmp_path / "gone-1-0.conda", server)


def test_the_set_with_most_payload_wins_and_the_rest_is_partial(tmp_path):
    files = {
        "lib/libtorch_cuda.so": library(
            *containers(9, "sm_50", "sm_70", size=10), *containers(2, *COMMON, size=500)
        ),
        "lib/libtorch_cuda_linalg.so": library(*containers(1, "sm_80", "sm_90", size=9000)),
    }
    found, _ = run(Channel(tmp_path / "c").add("libtorch", "1", files=files), name="libtorch")
    assert (found.sass, found.partial_sass) == (COMMON, ("sm_50",))
    assert found.narrower_libraries == {"libtorch_cuda_linalg.so": ("sm_80", "sm_90")}


def torch_wheel(tmp_path, cuda, arch_list):
    files = {
        "torch/version.py": f"cuda: Optional[str] = {cuda!r}\n",
        "torch/share/cmake/Torch/TorchConfig.cmake": "CXX_STANDARD 17",
        "torch/lib/libc10.so": library(OLD_ABI),
        "torch/lib/libtorch_python.so": library(b"junk" + arch_list),
        "torch/lib/libtorch_cuda.so": library(*containers(25, *COMMON), NOISE * 6),
    }
    return Index(tmp_path / "i").add("torch", "2.5.1", files=files)


@pytest.mark.parametrize(
    ("cuda", "arch_list", "method", "sass"),
    [
        ("12.4", b"sm_70 sm_80 sm_90", "arch-list", COMMON),
        ("12.4", b"", "sample", COMMON),
        (None, b"", "contents", ()),
    ],
)
def test_routes_for_a_torch_wheel(tmp_path, cuda, arch_list, method, sass):
    with Server(tmp_path) as server:
        found, size = run(torch_wheel(tmp_path, cuda, arch_list), server, name="torch")
    assert (found.method, found.sass, found.cuda) == (method, sass, cuda)
    assert (found.cxx11_abi, found.cxx_standard) == (False, 17)
    assert size < 3 << 20


@pytest.mark.parametrize(
    ("content", "method", "sass"),
    [
        (library(b"GLIBC_2.17", NOISE * 5), "contents", ()),
        (library(b"libcudart.so.12", NOISE * 5, container("sm_80")), "full-scan", ("sm_80",)),
    ],
    ids=["plain", "cuda"],
)
def test_a_large_wheel_is_scanned_only_if_its_imports_show_cuda(tmp_path, content, method, sass):
    found, _ = run(Index(tmp_path / "i").add("tool", "1", files={"tool/_core.so": content}))
    assert (found.method, found.sass) == (method, sass)


@pytest.mark.parametrize("abi", [NEW_ABI, OLD_ABI])
def test_an_extension_tells_what_it_was_built_against(tmp_path, abi):
    files = {"tool/_C.so": extension("sm_80", cuda=11, abi=abi)}
    found, _ = run(Index(tmp_path / "i").add("tool", "1", ["torch==2.4.1"], files=files))
    assert (found.framework, found.built_against, found.cuda) == ("torch", "2.4", "11")
    assert found.cxx11_abi is (abi == NEW_ABI)


def test_the_comparison_script_reports_each_disagreement(tmp_path):
    channel = Channel(tmp_path / "c")
    rows = []
    for version, stated in (("1", "sm_80"), ("2", "sm_70")):
        path = channel.add("tool", version, files={"lib/libtool.so": kernels("sm_80")})
        row = {"source": channel.url, "name": "tool", "filename": path.name, "sass": [stated]}
        rows.append({**row, "sha256": run(path)[0].sha256})
    Path("table.json").write_text(json.dumps(rows))
    script = Path(__file__).parents[2] / "scripts" / "compare_measurements.py"
    done = subprocess.run(
        [sys.executable, script, "table.json"], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "sass: the table has ['sm_70'], the reader ['sm_80']" in done.stdout
    assert "1 of 2 rows agree" in done.stdout
