import pytest

from envforge.model.package import parse_conda_filename, version_key


@pytest.mark.parametrize(
    ("filename", "parts"),
    [
        ("cuda-nvcc-12.4.1-h1_0.conda", ("cuda-nvcc", "12.4.1", "h1_0")),
        ("a-1-0.tar.bz2", ("a", "1", "0")),
        ("a-1.conda", None),
        ("a-1-py3-none-any.whl", None),
    ],
)
def test_a_conda_file_name_gives_its_parts(filename, parts):
    assert parse_conda_filename(filename) == parts


def test_tzdatas_letters_are_releases_in_order():
    versions = ["2024b", "2025a", "2025b", "2025d", "2025.1"]
    assert sorted(set(versions), key=version_key) == versions
    assert [version_key(text).is_prerelease for text in ("2025b", "2025b1")] == [False, True]
