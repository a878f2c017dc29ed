import itertools
import math
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import depthplug
from depthplug import DepthplugError
from tests.helpers import UNK, fairseq_generate, random_shortlist, read_checkpoint


def test_a_translation_does_not_depend_on_its_batch(translator, sources):
    options = {"max_len_a": 0.6, "max_len_b": 1}
    alone = [translator.translate([line], **options)[0] for line in sources]
    for batch_size in 3, 64:
        assert translator.translate(sources, batch_size=batch_size, **options) == alone
    assert alone != translator.translate(sources)


def test_reaching_the_limit_names_the_line(translator, sources, caplog):
    translator.translate(["", sources[0]], max_len_b=2)
    assert [message[:44] for message in caplog.messages] == [
        "line 2: the translation reached its length l"
    ]


def test_a_short_line_has_room_for_the_minimum_length(translator):
    (result,) = translator.stream(["Hund"], max_len_a=0.1, max_len_b=0, min_len=2)
    assert (result.tokens, result.reached_limit) == (3, True)


def test_blank_gives_blank_and_strings_are_one_line_each(translator):
    text = "Die Mäuse sehen den König."
    forms = [text, unicodedata.normalize("NFD", text), text + "\r\n"]
    *same, blank, invisible = translator.translate([*forms, " \t", "\u200b"])
    assert same == [same[0]] * 3
    assert same[0]
    assert translator.translate([text.replace(" ", "\n")], bare=True) == translator.translate(
        [text], bare=True
    )
    assert blank == invisible == ""
    assert translator.translate([]) == []


def test_a_long_line_is_translated_in_pieces(checkpoint, sources, tmp_path, caplog):
    state = read_checkpoint(checkpoint)
    state["cfg"]["model"]["max_source_positions"] = 30
    torch.save(state, tmp_path / "short.pt")
    translator = depthplug.load(tmp_path / "short.pt")
    lines = [sources[0], " ".join(sources[:6]), "Hund " * 70]
    first, long, endless = translator.translate(lines, bare=True)
    parts = translator.translate(sources[:6], bare=True)
    assert (first, long) == (parts[0], " ".join(parts))
    assert endless
    assert "line 2 is longer than the model's limit of 29 tokens" in caplog.text


def test_an_nbest_list_is_fairseqs(translator, data, checkpoint, sources):
    flags = "--task depth_translation --nbest 3 --post-process sentencepiece"
    _, texts, bits = zip(*fairseq_generate(data, checkpoint, flags), strict=True)
    ours = [
        one
        for best in translator.translate(sources, nbest=3, max_len_b=40, bare=True)
        for one in best
    ]
    assert [one.text for one in ours] == list(texts)
    assert [one.score / math.log(2) for one in ours] == pytest.approx(bits, abs=1e-3)


def test_the_nbest_list_of_a_line_has_the_best_choices_for_its_sentences(translator, sources):
    choices = itertools.product(*translator.translate(sources[:3], nbest=5, bare=True))
    expected = sorted(choices, key=lambda each: -sum(one.score for one in each))[:5]
    found, blank = translator.translate(
        [" ".join(sources[:3]), ""], nbest=5, bare=True, split_sentences=True
    )
    assert [one.text for one in found] == [" ".join(x.text for x in one) for one in expected]
    assert found[4].score == pytest.approx(sum(one.score for one in expected[4]) / 3, abs=1e-4)
    assert blank == [("", 0)]


def test_the_unknown_token_is_chosen_only_on_request(checkpoint, data, tmp_path, sources):
    state = read_checkpoint(checkpoint)
    table = state["model"]["decoder.embed_tokens.weight"]
    table[UNK] = 1.5 * table[depthplug.load(checkpoint).codec.encode_target("the.")[-2]]
    torch.save(state, path := tmp_path / "unknown.pt")
    translator, task = depthplug.load(path), "--task depth_translation --beam 1"
    assert "<unk>" in "".join(translator.translate(sources[:4], unkpen=0, max_len_b=20))
    assert "<unk>" not in "".join(translator.translate(sources[:4], max_len_b=20))
    assert "<unk>" in str(fairseq_generate(data, path, task, "--unkpen 0"))
    assert "<unk>" not in str(fairseq_generate(data, path, task))


@pytest.mark.parametrize("mark", "\0\u00ad\u200b\u200c\u200d\u2060\ufeff\u200e")
def test_a_character_that_only_shapes_a_word_changes_nothing(translator, mark):
    marked = f"{mark}Die Kat{mark}ze ﬁndet den Hund.{mark} Der Hund."
    plain = "Die Katze findet den Hund. Der Hund."
    assert translator.codec.encode(marked, split=True) == translator.codec.encode(plain, split=True)


def test_input_is_read_a_window_at_a_time(translator):
    lines = (f"Der Hund {number}." for number in itertools.count())
    next(translator.stream(lines, batch_size=2, beam=1, max_len_b=3))
    assert next(lines) == "Der Hund 64."


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_two_threads_share_a_translator(checkpoint, sources, tmp_path, precision):
    """From its first call on, in which kernels are made."""
    alone, shared = (depthplug.load(checkpoint, precision=precision) for _ in range(2))
    for seed in 0, 1:
        random_shortlist(656, seed).write(tmp_path / str(seed), alone.vocabulary)
    calls = [
        *({"encoder_depth": depth, "decoder_depth": depth} for depth in (1, 3)),
        *({"shortlist": tmp_path / str(seed)} for seed in (0, 1)),
        {"exit_policy": "random"},
        {"exit_policy": "confidence", "exit_thresholds": 0.5},
        {"beam": 1, "draft_depth": 1},
    ]

    def by(translator):
        return lambda call: list(translator.stream(sources, max_len_b=9, warn=False, **call))

    expected = list(map(by(alone), calls))
    assert expected[0] != expected[1]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(by(shared), calls * 2)) == expected * 2


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)]
)
def test_precision(checkpoint, translator, sources, precision, dtype):
    narrow = depthplug.load(checkpoint, precision=precision)
    assert {parameter.dtype for parameter in narrow.model.parameters()} == {dtype}
    pairs = zip(narrow.translate(sources), translator.translate(sources), strict=True)
    assert sum(a == b for a, b in pairs) > len(sources) * 0.6


def test_mistakes(translator):
    for lines, options, message in (
        ("Ein Hund.", {}, "a list of lines"),
        ([None], {}, "line 1 is of type NoneType"),
        (["Hund", "caf\udce9"], {}, r"line 2 holds the lone surrogate U\+DCE9"),
        ([], {"lenpen": "1"}, "--lenpen '1': must be a number"),
        ([], {"depth": 2}, "unknown option 'depth'"),
        ([], {"encoder_depth": 2.0}, "--encoder-depth 2.0 is out of range"),
    ):
        with pytest.raises(DepthplugError, match=message):
            translator.translate(lines, **options)


def test_loading_draws_no_random_number(checkpoint):
    before = torch.get_rng_state()
    depthplug.load(checkpoint, device="cpu")
    assert torch.equal(torch.get_rng_state(), before)
