import pytest

from envforge.hardware import compilers
from envforge.model.release import Release
from envforge.model.toolkits import Toolkit


@pytest.mark.parametrize(
    ("nvcc", "gcc", "cxx"),
    [("10.0", 7, 14), ("11.8", 11, 17), ("12.3", 12, 20), ("12.6", 13, 20), ("13.3", 15, 23)],
)
def test_a_row_holds_until_the_next(nvcc, gcc, cxx):
    assert compilers.max_gcc(Release.parse(nvcc)) == gcc
    assert compilers.top_cxx_standard(Release.parse(nvcc)) == cxx


def test_torch_sets_the_standard_and_the_oldest_gcc():
    series = [Release(1, 13), Release(2, 11), Release(2, 12)]
    assert [compilers.torch_cxx_standard(torch) for torch in series] == [14, 17, 20]
    assert (compilers.least_gcc(17, Release(2, 5)), compilers.max_gcc(Release(12, 6))) == (9, 13)
    assert compilers.least_gcc(20) > compilers.max_gcc(Release(11, 0))
    assert compilers.least_nvcc(20) == Release(12, 0)


def test_only_another_major_or_a_missing_standard_rules_out_an_nvcc():
    assert not list(compilers.nvcc_faults(Release(12, 1), Toolkit(12, 6), 20))
    major, standard = compilers.nvcc_faults(Release(11, 8), Toolkit(12, 6), 20)
    assert "12.6" in major
    assert "C++20" in standard


def test_an_nvcc_newer_than_the_table_refuses_no_gcc():
    assert not list(compilers.gcc_faults(20, Release(15, 0), 20))
    assert "up to gcc 13" in next(compilers.gcc_faults(14, Release(12, 6), 17))
