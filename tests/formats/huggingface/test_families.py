"""Each family against transformers, on small random models."""

import pytest
import torch
import transformers as hf

import depthplug
from depthplug.evaluation.teacher_forcing import pair_batch
from depthplug.translator.loading import Stock, load_translator
from tests.formats.huggingface.models import CASES

LIMIT = 20
LINES = [
    "Der Hund sieht die Katze.",
    "Heute findet der kleine Mann den Hund, und die Frau sieht das Kind mit der Katze im Garten.",
    "Die Frau.",
]


class Oracle:
    def __init__(self, folder, case):
        self.case, self.model = case, hf.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
        self.tokenizer = tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        if case.source:
            tokenizer.src_lang = case.source
        is_fsmt = hasattr(tokenizer, "tgt_vocab_size")
        self.spell = (
            tokenizer.decoder if is_fsmt else {v: k for k, v in tokenizer.get_vocab().items()}
        ).get
        self.rules = {
            key: tokenizer.convert_tokens_to_ids(token)
            for key, token in (
                ("forced_bos_token_id", case.forced),
                ("decoder_start_token_id", case.start),
            )
            if token
        }

    def inputs(self, line):
        found = self.tokenizer(self.case.prompt + line, return_tensors="pt")
        return {"input_ids": found["input_ids"]}

    @torch.no_grad()
    def greedy(self, line):
        """Its tokens with their log-probabilities, under the rules of our search."""
        config, inputs = self.model.config, self.inputs(line)
        banned = [config.pad_token_id]
        rules = {"num_beams": 1, "max_new_tokens": LIMIT, "min_new_tokens": LIMIT}
        rules |= {"suppress_tokens": banned, "forced_eos_token_id": None, **self.rules}
        # Its cache for T5 takes the decoder to be as deep as the encoder.
        tokens = self.model.generate(**inputs, **rules, use_cache="t5" not in config.model_type)
        logits = self.model(**inputs, decoder_input_ids=tokens[:, :-1], use_cache=False).logits
        return tokens[0, 1:], logits[0].log_softmax(dim=1)


@pytest.fixture(scope="module", params=CASES)
def family(request, published):
    case, folder = CASES[request.param], published(request.param)
    pair = dict(zip(("source_lang", "target_lang"), case.languages, strict=True))
    return folder, pair, Oracle(folder, case)


def test_it_decodes_as_transformers_does(family):
    folder, pair, oracle = family
    translator = depthplug.load(folder, device="cpu", **pair)
    options = {"beam": 1, "min_len": LIMIT, "max_len_b": LIMIT, "warn": False}
    for line, found in zip(LINES, translator.stream(LINES, **options), strict=True):
        (source,) = translator.source_tokens(line)
        assert len(source) == oracle.inputs(line)["input_ids"].size(1)
        tokens, scores = oracle.greedy(line)
        expected = scores.gather(1, tokens[:, None])[:, 0].tolist()
        assert found.log_probs[:-1] == pytest.approx(expected, abs=1e-3)
        if all(map(oracle.spell, tokens.tolist())):  # Spare rows have no text.
            text = oracle.tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            assert "".join(found.text.split()) == "".join(text.split())
    assert not translator.model.decoder.programs.refusals
    assert not translator.model.encoder.programs.refusals


def test_teacher_forcing_gives_all_its_log_probabilities(family):
    """They are sorted, as the tokens may have other numbers."""
    folder, pair, oracle = family
    plain = load_translator(folder, Stock(**pair), device="cpu", packed=False).for_pair()
    options = {"beam": 1, "min_len": LIMIT, "max_len_b": LIMIT, "warn": False}
    index, skipped = plain.model.decoder.dictionary.index, len(plain.codec.prefix)
    targets = [[*map(index, one.symbols[skipped:-1])] for one in plain.stream(LINES, **options)]
    inputs = pair_batch(plain, [plain.source_tokens(one)[0] for one in LINES], targets).inputs
    logits, _ = plain.model(inputs["src_tokens"], None, inputs["prev_output_tokens"])
    for line, own in zip(LINES, logits.detach().log_softmax(dim=2), strict=True):
        expected = oracle.greedy(line)[1].sort(descending=True).values
        found = own.sort(descending=True).values[:, : expected.size(1)]
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_beam_finds_the_same_with_and_without_kernels_and_alone(family):
    folder, pair, _ = family
    options = {"beam": 3, "nbest": 3, "max_len_b": LIMIT, "warn": False}
    plain = load_translator(folder, Stock(**pair), device="cpu", packed=False)
    expected = plain.translate(LINES, batch_size=1, **options)
    for found, own in zip(
        depthplug.load(folder, **pair).translate(LINES, **options), expected, strict=True
    ):
        assert [one.text for one in found] == [one.text for one in own]
        assert [one.score for one in found] == pytest.approx([one.score for one in own], abs=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_export_is_the_same_model(family, cli, tmp_path, precision):
    folder, pair, _ = family
    cli("export --format depthplug --precision", precision, folder, "--out", tmp_path / "out")
    found, expected = (
        depthplug.load(one, precision=precision, **pair).translate(LINES, max_len_b=9, warn=False)
        for one in (tmp_path / "out", folder)
    )
    assert found == expected
    assert any(found)
    with pytest.raises(depthplug.DepthplugError, match="trained only for 3 decoder layers"):
        depthplug.load(tmp_path / "out", **pair).translate(LINES, decoder_depth=2)
