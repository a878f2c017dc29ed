import json

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from depthplug.evaluation.decoding import decode_in_turns
from depthplug.evaluation.grid import fixed_policies
from depthplug.evaluation.selection import frontier, oracle_cell, pareto_front
from depthplug.text.lines import read_lines


def test_the_oracle_prefers_few_decoder_layers():
    assert oracle_cell({(1, 1): 40, (1, 2): 55, (2, 1): 55, (2, 2): 55}) == (2, 1)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_the_pareto_front_covers_every_point_and_has_no_beaten_one(points):
    front = {point for point, best in zip(points, pareto_front(points), strict=True) if best}
    assert all(any(a >= x and b >= y for a, b in front) for x, y in points)
    qualities = [quality for _, quality in sorted(front)]
    assert qualities == sorted(set(qualities), reverse=True)


def test_a_depth_gains_only_over_full_depth_that_takes_no_longer():
    points = [(6, 1.0, 30), (2, 1.5, 29), (2, 2.0, 28.5), (6, 1.6, 29.5), (6, 2.4, 28), (2, 3, 27)]
    rows = frontier([{"decoder_depth": m, "speedup": x, "bleu": y} for m, x, y in points])
    assert [one["gain"] for one in rows] == [0, -0.5, 0.5, 0, 0, None]
    assert [one["pareto"] for one in rows] == [True, False, True, True, True, True]


def test_the_grid_reports_what_translate_and_sacrebleu_give(
    cli, checkpoint, translator, corpus, sources, tmp_path
):
    files = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    table = cli(
        "grid", checkpoint, *files, "--beam 2 --batch-size 7 --label $\\toy$ --out", tmp_path
    )
    report = json.loads((tmp_path / "grid.json").read_text())
    references = list(read_lines(corpus / "test.en"))
    assert len(report["cells"]) == 9
    assert [(x["decoder_depth"], x["beam"]) for x in report["other_beams"]] == [
        (3, 1),
        (2, 1),
        (1, 1),
    ]
    for row in report["other_beams"]:
        lines = translator.translate(sources, decoder_depth=row["decoder_depth"], beam=1, bare=True)
        assert list(read_lines(tmp_path / f"translations/3+{row['decoder_depth']}b1.txt")) == lines
        assert row["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, [references]).score)
    for cell in report["cells"]:
        n, m = cell["encoder_depth"], cell["decoder_depth"]
        lines = translator.translate(sources, encoder_depth=n, decoder_depth=m, beam=2, bare=True)
        assert list(read_lines(tmp_path / f"translations/{n}+{m}.txt")) == lines
        assert cell["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, [references]).score)
        assert cell["chrf"] == pytest.approx(sacrebleu.corpus_chrf(lines, [references]).score)
        each = [
            sacrebleu.sentence_chrf(a, [b]).score for a, b in zip(lines, references, strict=True)
        ]
        assert cell["mean_sentence_chrf"] == pytest.approx(sum(each) / len(each))
        assert report["oracle"]["mean_sentence_chrf"] >= cell["mean_sentence_chrf"]
        assert (cell["bleu_p_value"] is None) == ((n, m) == (3, 3))
        assert f"{cell['bleu']:.2f}" in table
    oracle = list(read_lines(tmp_path / "translations/oracle.txt"))
    assert report["oracle"]["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(oracle, [references]).score
    )
    assert sum(report["oracle"]["histogram"].values()) == len(sources)
    assert f"{report['oracle']['speedup']:.2f}x" in table.split("\noracle ")[1].split("\n")[0]
    assert "tok:13a" in report["signatures"]["bleu"]
    assert report["signatures"]["bleu"] in table
    assert (tmp_path / "grid.png").read_bytes().startswith(b"\x89PNG")


def test_a_policy_for_each_sentence_gives_each_its_own_output(translator, sources):
    cells = fixed_policies([(3, 3), (1, 2), (2, 1)])
    chosen = [place**2 % 5 % 3 for place in range(len(sources))]
    policies = [*cells, [cells[one] for one in chosen]]
    *whole, mixed = decode_in_turns(translator, policies, sources, {"batch_size": 2})
    for place, one in enumerate(chosen):
        found, expected = mixed.translations[place], whole[one].translations[place]
        assert (found.text, found.exits) == (expected.text, expected.exits)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--encoder-depth 1 --decoder-depth 1,2 --other-beams none", "3+3 1+2 1+1"),
        ("--cells 1+2,2+1 --beam 1", "3+3 1+2 2+1"),
        ("--cells 1+2 --beam 1 --other-beams 1,3", "3+3 1+2 3+3b3 1+2b3"),
        ("--encoder-depth 1 --decoder-depth 1", "3+3 1+1 3+3b2 1+1b2 3+3b1 1+1b1"),
    ],
)
def test_chosen_depths_keep_the_baseline(cli, checkpoint, corpus, tmp_path, flags, expected):
    files = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    cli("grid", checkpoint, *files, flags, "--latency-lines 0 --max-len-b 3 --out", tmp_path)
    names = {path.stem for path in (tmp_path / "translations").iterdir()}
    assert names == {*expected.split(), "oracle"}


def test_mistakes_leave_no_output(cli_error, checkpoint, corpus, tmp_path):
    (tmp_path / "empty").touch()
    source, out = corpus / "test.de", tmp_path / "out"
    for files, flags, message in (
        ((source, corpus / "train.en"), "", "has 24 lines, but"),
        ((tmp_path / "empty", tmp_path / "empty"), "", "is empty"),
        ((source, corpus / "test.en"), "--decoder-depth 2,9", "--decoder-depth 9 is out of range"),
        ((source, corpus / "test.en"), "--cells 4+1", "--encoder-depth 4 is out of range"),
        ((source, corpus / "test.en"), "--cells 1+1 --decoder-depth 2", "cannot be combined"),
        ((source, corpus / "test.en"), "--other-beams 0", "--other-beams"),
        ((source, corpus / "test.en"), "--other-beams 999", "999"),
    ):
        command = "grid", checkpoint, "--source", files[0], "--reference", files[1], flags
        assert message in cli_error(*command, "--out", out)
        assert not out.exists()
