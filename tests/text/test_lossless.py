"""What `prepare` does to a target can be undone."""

import re
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from depthplug.cli.main import main
from depthplug.text.subwords import SentencePiece
from tests.helpers import binarised, write_lines

# A line holds none of the characters that end one.
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")
TRAPS = (
    "▁",
    " ",
    "\t",
    "<0x41>",
    "<unk>",
    "</s>",
    "@@ ",
    "\u00a0",
    "\u3000",
    "\u200c",
    "\ufeff",
    "⁇",
)
LINES = st.lists(st.text(CHARACTERS, max_size=8) | st.sampled_from(TRAPS), max_size=6).map("".join)


def expected(line):
    return unicodedata.normalize("NFC", re.sub("[ \t]+", " ", line).strip(" "))


@settings(max_examples=500)
@given(LINES)
@example("".join(TRAPS))
def test_any_line_comes_back_from_a_checkpoints_pipeline(translator, line):
    codec = translator.codec
    assert codec.decode([codec.spell(codec.encode_target(line))]) == expected(line)


@settings(max_examples=6)
@given(st.lists(LINES, min_size=20, max_size=40))
def test_any_lines_come_back_from_prepare(tmp_path_factory, lines):
    """The subwords are learnt from these lines. A file's own start may not be a mark or NUL."""
    folder, lines = tmp_path_factory.mktemp("any"), ["Ein Hund.", "Ein Kind.", *lines]
    lines = [one.lstrip("\ufeff") for one in lines]
    write_lines(folder / "text.de", ["Der Hund."] * len(lines))
    write_lines(folder / "text.en", lines)
    splits = [f"--{one}={folder}/text" for one in ("train", "valid", "test")]
    size = 12 + len(set("".join(map(expected, lines))))
    flags = f"--vocab-size={min(size, 256)}", "--max-ratio=999", f"--out={folder}/bin"
    assert main(["prepare", "-s", "de", "-t", "en", *splits, *flags]) == 0
    found = map(SentencePiece(b"").join, binarised(folder / "bin", "test", "en"))
    assert list(found) == list(map(expected, lines))


@pytest.mark.parametrize("symbols", [["<0xE2>", "<0x98>"], ["<0x98>"], ["<0xFF>", "<0x0A>"]])
def test_an_output_is_always_one_valid_line(translator, symbols):
    text = translator.codec.decode([["▁a", *symbols, "▁b"]])
    assert text.split(" ")[0] + text.split(" ")[-1] == "ab"
    assert text.isprintable()
