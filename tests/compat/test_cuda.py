import pytest
from hypothesis import given
from hypothesis import strategies as st

from envforge.compat.cuda import Driver, GpuCode, rule, rule_on_runtime_ptx
from envforge.compat.violations import Verdict
from envforge.model.release import Capability, Release
from envforge.model.toolkits import Toolkit

DESKTOP = [35, 37, 50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121]
RANK = {Verdict.FAILS: 0, Verdict.UNKNOWN: 1, Verdict.JIT: 2, Verdict.NATIVE: 3}


def capability(number):
    return Capability(*divmod(number, 10))


def archs(prefix):
    names = st.builds(
        f"{prefix}_{{}}{{}}".format, st.sampled_from(DESKTOP), st.sampled_from(["", "", "a", "f"])
    )
    return st.lists(names, max_size=6).map(tuple)


gpus = st.sampled_from(DESKTOP).map(capability)
releases = st.builds(Release, st.integers(10, 13), st.integers(0, 9))
toolkits = st.builds(Toolkit, st.integers(10, 13), st.none() | st.integers(0, 9))
codes = st.builds(GpuCode, sass=archs("sm"), ptx=archs("compute"), toolkit=toolkits)


@pytest.mark.parametrize(
    ("code", "gpu", "toolkit", "driver", "expected"),
    [
        ("sm_86", 89, "11.7", "12.0", "native"),
        ("sm_86", 80, "11.7", "12.0", "fails"),
        ("sm_86", 90, "11.7", "12.0", "fails"),
        ("sm_100", 103, "12.8", "13.0", "native"),
        ("sm_100", 110, "13.0", "13.0", "fails"),
        ("sm_100", 101, "12.8", "13.0", "fails"),
        ("sm_100a", 103, "12.9", "13.0", "fails"),
        ("sm_100f", 103, "12.9", "13.0", "native"),
        ("sm_103f", 100, "12.9", "13.0", "fails"),
        ("sm_80", 87, "12.6", "12.6", "fails"),
        ("sm_80", 87, "13.2", "13.2", "native"),
        ("sm_87", 89, "12.6", "12.6", "fails"),
        ("sm_90", 90, "12.9", "12.0", "native"),
        ("sm_90", 90, "13.0", "12.9", "fails"),
        ("sm_70", 70, "10.2", "10.1", "fails"),
        ("compute_50", 100, "12.9", "12.9", "jit"),
        ("compute_50", 100, "12.9", "12.8", "fails"),
        ("compute_50", 100, "12", "12.8", "unknown"),
        ("compute_50", 100, "12", "13.0", "jit"),
        ("compute_120", 100, "12.9", "13.0", "fails"),
        ("compute_90a", 100, "12.6", "13.0", "fails"),
        ("compute_100f", 120, "12.9", "13.0", "fails"),
    ],
)
def test_nvidias_rules(code, gpu, toolkit, driver, expected):
    held = {"ptx" if code.startswith("compute") else "sass": (code,)}
    built = GpuCode(**held, toolkit=Toolkit.parse(toolkit))
    assert rule(built, capability(gpu), Driver(Release.parse(driver))).verdict == expected


def test_minor_version_compatibility_starts_at_450_80_02():
    code = GpuCode(sass=("sm_70",), toolkit=Toolkit(11, 8))
    drivers = (Driver(Release(11, 0), version) for version in ("450.51.05", "450.80.02"))
    assert [rule(code, capability(70), driver).verdict for driver in drivers] == ["fails", "native"]


@given(codes, gpus, releases, releases)
def test_a_newer_driver_never_makes_it_worse(code, gpu, one, other):
    older, newer = (rule(code, gpu, Driver(cuda)).verdict for cuda in sorted((one, other)))
    assert RANK[newer] >= RANK[older]


@given(codes, gpus, releases, archs("sm"))
def test_more_machine_code_never_makes_it_worse(code, gpu, cuda, more):
    richer = GpuCode(sass=code.sass + more, ptx=code.ptx, toolkit=code.toolkit)
    assert (
        RANK[rule(richer, gpu, Driver(cuda)).verdict] >= RANK[rule(code, gpu, Driver(cuda)).verdict]
    )


@given(codes, gpus, releases)
def test_native_needs_code_of_the_gpus_major_and_a_driver_of_the_toolkits(code, gpu, cuda):
    numbers = [int(arch[3:].rstrip("af")) for arch in code.sass]
    has_code = any(capability(n).major == gpu.major and capability(n) <= gpu for n in numbers)
    is_native = rule(code, gpu, Driver(cuda)).verdict is Verdict.NATIVE
    assert not is_native or (has_code and code.toolkit.major <= cuda.major)


@given(codes, gpus, releases)
def test_ptx_never_passes_on_a_driver_older_than_its_toolkit(code, gpu, cuda):
    verdicts = {
        rule(code, gpu, Driver(cuda)).verdict,
        rule_on_runtime_ptx(code.toolkit, gpu, Driver(cuda)).verdict,
    }
    assert Verdict.JIT not in verdicts or code.toolkit.newest <= cuda


@given(codes, gpus, releases)
def test_a_strict_driver_passes_no_newer_toolkit(code, gpu, cuda):
    verdict = rule(code, gpu, Driver(cuda, strict=True)).verdict
    assert verdict is Verdict.FAILS or code.toolkit.oldest <= cuda


@given(gpus, releases, archs("sm"))
def test_stray_kernels_never_pass(gpu, cuda, strays):
    code = GpuCode(sass=("sm_30",), partial_sass=strays, toolkit=Toolkit(10, 0))
    assert rule(code, gpu, Driver(cuda)).verdict is Verdict.FAILS or gpu.major == 3
