import pytest

from envforge.spec.load import load_request


@pytest.mark.parametrize(
    "comment",
    [
        "環境、設定。".encode("shift_jis"),
        "“fast” ".encode() + "José".encode("cp1252"),
        "Müller à Köln".encode("cp850"),
    ],
    ids=["shift-jis", "two-editors", "dos"],
)
def test_a_comment_in_an_unknown_code_page_is_skipped(tmp_path, comment):
    path = tmp_path / "environment.yml"
    path.write_bytes(b"dependencies:\n  # " + comment + b"\n  - numpy\n")
    request = load_request([path])
    assert ([spec.text for spec in request.conda], request.problems) == (["numpy"], ())
