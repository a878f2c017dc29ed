"""--precision int8, --shortlist and --draft-depth on a trained model, in every entry point."""

import json
import logging
import shutil
from collections import Counter

import pytest
import torch

import depthplug
from depthplug import DepthplugError
from depthplug.cli.main import main
from depthplug.corpus import cooccurrence
from depthplug.corpus.cooccurrence import build_shortlist
from tests.helpers import EOS, arguments, dictionary, fairseq_generate

TASK = "--task depth_translation"


@pytest.fixture(scope="module")
def shortlist(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("shortlist") / "shortlist.json"
    assert main(arguments("shortlist", data, "--frequent 30 --per-token 8 --out", path)) == 0
    return path


def share_alike(first, second):
    return sum(a == b for a, b in zip(first, second, strict=True)) / len(first)


def test_candidates_are_the_types_that_share_most_sentences(monkeypatch):
    monkeypatch.setattr(cooccurrence, "_BLOCK_COUNTS", 7 * 30)
    torch.manual_seed(0)
    pairs = [[torch.randint(4, 30, (6,)) for _ in range(80)] for _ in range(2)]
    pairs[1] = [torch.cat([one, torch.tensor([9, EOS])]) for one in pairs[1]]
    found = build_shortlist(pairs, dictionary(30), dictionary(30), frequent=2, per_token=4)
    assert found.frequent.nonzero()[:, 0].tolist() == [0, 1, 2, 3, 9]
    for token in set(range(4, 30)) - {9}:
        sentences = (target for source, target in zip(*pairs, strict=True) if token in source)
        shared = Counter(one for target in sentences for one in set(target.tolist()))
        best = [count for one, count in shared.most_common() if one not in (token, 9, EOS)]
        itself, *others = found.candidates[token].tolist()
        assert itself == token
        assert [shared[one] for one in others] == best[:3]


def test_the_command_reports_what_the_lists_cover(cli, data, tmp_path):
    printed = cli("shortlist", data, "--frequent 5000 --out", tmp_path / "all.json")
    assert "100.00% of the validation set's" in printed
    assert "100.00%" not in cli(
        "shortlist", data, "--frequent 0 --per-token 1 --out", tmp_path / "1"
    )


def test_a_shortlist_keeps_most_translations_at_any_batch_size(translator, sources, shortlist):
    listed = translator.translate(sources, shortlist=shortlist)
    assert share_alike(listed, translator.translate(sources)) > 0.5
    assert listed == translator.translate(sources, shortlist=shortlist, batch_size=1)


def test_int8_keeps_most_translations(checkpoint, translator, sources):
    rounded = depthplug.load(checkpoint, precision="int8", device="cpu")
    found, expected = (list(one.stream(sources, beam=1)) for one in (rounded, translator))
    # This half-trained model has many near ties, so the scores say more than the count of lines.
    alike = [(a, b) for a, b in zip(found, expected, strict=True) if a.symbols == b.symbols]
    assert len(alike) > len(sources) / 2
    errors = [abs(x - y) for a, b in alike for x, y in zip(a.log_probs, b.log_probs, strict=True)]
    assert 0 < sum(errors) / len(errors) < 0.03
    alone = rounded.translate(sources, beam=1, batch_size=1)
    assert share_alike(alone, [one.text for one in found]) > 0.9


def test_translate_reports_the_drafts(cli, checkpoint, corpus, caplog):
    flags = "translate", checkpoint, "--beam 1 --input", corpus / "test.de"
    with caplog.at_level(logging.INFO):
        assert cli(*flags, "--draft-depth 1 --draft-tokens 2") == cli(*flags)
    assert caplog.text.count("drafted tokens were accepted") == 1


def test_fairseq_generate_takes_all_three(data, checkpoint, sources, shortlist):
    flags = TASK, "--beam 1 --post-process sentencepiece --precision int8 --shortlist", shortlist
    printed = fairseq_generate(data, checkpoint, *flags, "--draft-depth 1")
    rounded = depthplug.load(checkpoint, precision="int8", device="cpu")
    expected = list(rounded.stream(sources, beam=1, shortlist=shortlist, max_len_b=40, bare=True))
    assert share_alike([text for _, text, _ in printed], [one.text for one in expected]) > 0.9
    unlisted = fairseq_generate(data, checkpoint, *flags[:1], "--beam 1 --precision int8")
    assert [row[2] for row in printed] != [row[2] for row in unlisted]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--draft-depth 1", "serves greedy search alone, but the beam is 5: pass --beam 1"),
        ("--draft-depth 3 --beam 1", "must be below the decoder's depth, which is 3"),
        ("--draft-depth 0 --beam 1", "--draft-depth 0: must be"),
        ("--draft-depth 1 --draft-tokens 0 --beam 1", "--draft-tokens 0: must be"),
        ("--draft-tokens 2", "--draft-tokens needs --draft-depth"),
        ("--draft-depth 1 --beam 1 --exit-policy random", "cannot be combined"),
        ("--shortlist missing.json", "--shortlist missing.json: No such file"),
    ],
)
def test_bad_flags(cli_error, data, checkpoint, corpus, flags, message):
    assert message in cli_error("translate", checkpoint, flags, "--input", corpus / "test.de")
    with pytest.raises(DepthplugError, match=message):
        fairseq_generate(data, checkpoint, TASK, flags)


@pytest.mark.parametrize("flags", ["--sampling --beam 1", "--score-reference"])
def test_fairseqs_searches_refuse_a_shortlist(data, checkpoint, shortlist, flags):
    with pytest.raises(DepthplugError, match=r"--shortlist .* with fairseq's search"):
        fairseq_generate(data, checkpoint, TASK, flags, "--shortlist", shortlist)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "version 2"),
        ({"languages": ["en", "de"]}, "it is for en-de, the other direction"),
        ({"dictionaries": "0"}, "made for other dictionaries"),
        ({"frequent": [10**6]}, "or is damaged"),
        ({"frequent": "all"}, "or is damaged"),
        ({"candidates": [[1], [2, 3]]}, "or is damaged"),
        ({"candidates": [[1]]}, "or is damaged"),
    ],
)
def test_a_bad_file(translator, shortlist, tmp_path, change, message):
    path = tmp_path / "changed.json"
    path.write_text(json.dumps({**json.loads(shortlist.read_text()), **change}))
    with pytest.raises(DepthplugError, match=message):
        translator.translate(["Der Hund"], shortlist=path)


def test_bad_data_leaves_no_file(cli_error, data, tmp_path):
    copy, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "shortlist.json"
    (copy / "train.de-en.en.idx").write_bytes(b"")
    assert "train.de-en.en.idx or .bin is empty or damaged" in cli_error(
        "shortlist", copy, "--out", out
    )
    assert "one language pair" in cli_error("shortlist", tmp_path, "--out", out)
    assert not out.exists()
