import codecs

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from envforge.system.files import decode_text

ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))
MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def with_unix_line_ends(text):
    return text.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), *zip(MARKS, ("utf-8", "utf-16-le", "utf-16-be"), strict=True)],
)
@given(text=ANY_TEXT)
def test_unicode_is_read_back(mark, encoding, text):
    assert decode_text(mark + text.encode(encoding)) == with_unix_line_ends(text)


@given(st.text(st.characters(codec="cp1252")))
def test_what_is_not_unicode_is_cp1252(text):
    raw = text.encode("cp1252")
    assume(not raw.startswith(MARKS) and raw.decode(errors="ignore").encode() != raw)
    assert decode_text(raw) == with_unix_line_ends(text)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["é", "€", ":é", "# Müller\nnumpy\n", "# coding: latin-1\n“"])
def test_a_short_file_with_one_accent(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@given(st.binary())
def test_stray_bytes_do_not_hide_the_rest(junk):
    assert decode_text(b"numpy # " + junk).startswith("numpy # ")
