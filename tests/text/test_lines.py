import bz2
import gzip
import lzma
import tracemalloc
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import zstd

from depthplug import DepthplugError
from depthplug.text.lines import read_aligned, read_lines

LINES = ["Größe ändern", "", "zwei\tSpalten", "日本語 😀"]
TEXT = "\n".join(LINES) + "\n"
FORMS = {
    "plain": TEXT.encode(),
    "no last newline": TEXT[:-1].encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + TEXT).encode("utf-16-be"),
    "nfd": unicodedata.normalize("NFD", TEXT).encode(),
    "gz": gzip.compress(TEXT.encode(), mtime=0),
    "xz": lzma.compress(TEXT.encode("utf-16")),
    "bz2": bz2.compress(TEXT.encode()),
    "zst": zstd.compress(TEXT.encode()),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("lines") / "text"

    def call(content, encoding=None):
        path.write_bytes(content)
        return list(read_lines(path, encoding))

    return call


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_lines(read, form):
    assert read(FORMS[form]) == LINES


@pytest.mark.parametrize("stray", "\r\u2028\u2029\x85\f\v\x1c")
def test_a_stray_break_becomes_a_space(read, stray):
    assert read(f"a{stray}b\nc{stray}d\n".encode()) == ["a b", "c d"]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0"))))
def test_lines_are_never_lost_or_split(read, written):
    found = read("".join(f"{line}\n" for line in written).encode())
    assert len(found) == len(written)
    assert all(len(f"{line}.".splitlines()) == 1 for line in found)


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_other_encodings_are_refused_with_the_line_and_read_with_the_flag(read, end):
    content = f"one{end}two{end}Größe{end}four{end}".encode("cp1252")
    with pytest.raises(DepthplugError, match=r"text, line 3: .*--encoding"):
        read(content)
    assert read(content, "cp1252")[2] == "Größe"


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"plain text\n".decode().encode("utf-16-le"), None, "--encoding utf-16-le"),
        ("ok\nä".encode()[:-1], None, "line 2: not valid utf-8"),
        (FORMS["gz"][:-12], None, "cut off or damaged"),
        (FORMS["xz"][:-30], None, "cut off or damaged"),
        (TEXT.encode("utf-32"), None, "--encoding"),
        (b"a\n", "klingon", "--encoding klingon: unknown"),
        (b"a\n", "rot13", "--encoding rot13: unknown"),
    ],
    ids=range(7),
)
def test_bad_files(read, content, encoding, message):
    with pytest.raises(DepthplugError, match=message):
        read(content, encoding)


def test_the_line_limit_counts_bytes(read):
    assert len(read(b"a" * 2**20 + b"\n")[0]) == 2**20
    with pytest.raises(DepthplugError, match="line 2: longer than the limit of 1 MB"):
        read(("ok\n" + "ä" * (2**19 + 1) + "\n").encode())


@pytest.mark.parametrize("piece", [b"x" * 100, b"x" * 99 + b"\n", b"x" * 99 + b"\r"], ids=range(3))
def test_memory_does_not_grow_with_the_file(tmp_path, piece):
    (tmp_path / "big").write_bytes(piece * 200_000)
    tracemalloc.start()
    try:
        outcome = sum(1 for _ in read_lines(tmp_path / "big"))
    except DepthplugError:
        outcome = "refused"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome == ("refused" if piece.isalpha() else 200_000)
    assert peak < 6e6


def test_blank_lines_at_the_end_of_one_file_are_no_mismatch(tmp_path):
    (tmp_path / "a").write_text("1\n\n")
    (tmp_path / "b").write_text("1\n2\0\n\n \n")
    assert list(read_aligned([tmp_path / "a", tmp_path / "b"])) == [("1", "1"), ("", "2\0")]


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    (tmp_path / "a").write_text("1\n2\n")
    (tmp_path / "b").write_text("1\n2\n3\n4\n5\n")
    with pytest.raises(DepthplugError, match=r"a has 2 lines, but .*b has 5"):
        list(read_aligned([tmp_path / "a", tmp_path / "b"]))
