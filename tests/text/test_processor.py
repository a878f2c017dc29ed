import gzip
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthplug import DepthplugError
from depthplug.text.lines import read_lines
from depthplug.text.pieces import cut_into_pieces
from depthplug.text.pipeline import Pipeline
from depthplug.text.processor import TextProcessor
from depthplug.text.subwords import BytePairs, Segmenter
from depthplug.text.vocabulary import Vocabulary

CODES = b"#version: 0.2\nl o\nlo w</w>\ne r</w>\n"


def processor(symbols, tokenizer=None, **steps):
    text = "".join(f"{symbol} 1\n" for symbol in symbols)
    languages = {"source_lang": "en", "target_lang": "de"}
    vocabulary = Vocabulary(
        **languages, source_dictionary=text, target_dictionary=text, pipeline=Pipeline(**steps)
    )
    return TextProcessor(vocabulary.with_steps(tokenizer, False), "en")


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        (["@-@", "&quot;"], "a &quot; well @-@ known &quot; dog ."),
        (['"'], 'a " well-known " dog .'),
    ],
)
def test_a_stock_models_moses_settings_follow_its_dictionary(symbols, expected):
    text = processor(symbols, tokenizer="moses", lowercase=True)
    assert text.encode('A "well-known" dog.') == expected.split()
    assert text.decode(expected.split()) == 'a "well-known" dog.'


@pytest.mark.parametrize(
    "codes", [CODES, CODES.replace(b"\n", b"\r\n"), b"l o 9\nlo w</w> 8\ne r</w> 7\n"]
)
def test_subword_nmt_and_fastbpe_codes(codes):
    text = processor([], subwords="bpe", subword_model=codes)
    assert text.encode("low lower") == ["low", "lo@@", "w@@", "er"]
    assert text.decode(["low", "lo@@", "w@@", "er", "l@@"]) == "low lower l"


def test_the_standard_iwslt_codes_give_the_standard_segmentation(real_data):
    codes = BytePairs((real_data / "iwslt14/bpe/code").read_bytes())
    for line in list(read_lines(real_data / "iwslt14/bpe/valid.de.gz"))[:500]:
        assert codes.split(codes.join(line.split())) == line.split()


def test_a_missing_or_damaged_subword_model_is_refused(translator):
    vocabulary = translator.vocabulary
    for pipeline, message in (
        (Pipeline(), "no subword model is known"),
        (replace(vocabulary.pipeline, subword_model=b"junk"), "sentencepiece.model is cut off"),
        (
            Pipeline(subwords="bpe", subword_model=gzip.compress(CODES, mtime=0)),
            "bpecodes is cut off",
        ),
    ):
        with pytest.raises(DepthplugError, match=message):
            TextProcessor(replace(vocabulary, pipeline=pipeline), "de").check()


@given(st.lists(st.sampled_from(["a", "b@@", ".", "c@@"]), min_size=1), st.integers(1, 6))
def test_pieces_fit_and_lose_nothing(symbols, limit):
    pieces = cut_into_pieces(symbols, limit, BytePairs(CODES))
    assert [symbol for piece in pieces for symbol in piece] == symbols
    assert all(0 < len(piece) <= limit for piece in pieces)


def test_pieces_end_at_sentences_and_then_at_words():
    assert cut_into_pieces(["a", ".", "b", "c", "!"], 4, Segmenter()) == [
        ["a", "."],
        ["b", "c", "!"],
    ]
    assert cut_into_pieces(["a", "b@@", "c"], 2, BytePairs(CODES)) == [["a"], ["b@@", "c"]]
