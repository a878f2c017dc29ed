import json
import sys
from pathlib import Path

import pytest

from depthplug.evaluation.sentence_metrics import SENTENCE_METRICS
from depthplug.evaluation.significance import Scoring
from tests.helpers import lines_of, run


@pytest.fixture
def files(corpus, tmp_path):
    references = (corpus / "test.en").read_text().splitlines()
    for name, period in ("a", 4), ("b", 3), ("copy", 4):
        lines = [line if i % period else line[::-1] for i, line in enumerate(references)]
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    return corpus / "test.en", tmp_path / "a", tmp_path / "b", tmp_path / "copy"


@pytest.mark.parametrize("test", ["bs", "ar"])
def test_compare_gives_sacrebleus_own_result(cli, files, test):
    reference, a, b, copy = files
    found = json.loads(
        cli("compare", a, b, copy, f"--json --test {test} --samples 200 --reference", reference)
    )
    flags = f"-m bleu --paired-{test} --paired-{test}-n 200 -f text -w 4"
    printed = run(Path(sys.executable), "-m sacrebleu", reference, "-i", a, b, flags).stdout
    score = found["systems"][1]["bleu"]
    assert f"{score['score']:.4f}" in printed
    assert f"p = {score['p_value']:.4f}" in printed
    assert found["signatures"]["bleu"] in printed
    assert found["systems"][2]["bleu"]["p_value"] == 1


def test_chrf_with_words_is_sacrebleus(cli, files):
    reference, a, b, _ = files
    found = json.loads(cli("compare", a, b, "--json --metric chrf++ --reference", reference))
    flags = "-m chrf --chrf-word-order 2 --paired-bs -f text -w 4"
    printed = run(Path(sys.executable), "-m sacrebleu", reference, "-i", a, b, flags).stdout
    score = found["systems"][1]["chrf++"]
    assert f"{score['score']:.4f}" in printed
    assert f"p = {score['p_value']:.4f}" in printed
    assert found["signatures"]["chrf++"] in printed


@pytest.mark.parametrize("test", ["bs", "ar"])
def test_a_metric_of_the_users_scores_each_output_once(cli, cli_error, files, monkeypatch, test):
    (reference, a, _, copy), asked = files, []
    source = reference.with_suffix(".de")

    def exact(*columns):
        asked.extend(zip(*columns, strict=True))
        return [100 * (one == wanted) for one, wanted in zip(*columns[1:], strict=True)]

    monkeypatch.setitem(SENTENCE_METRICS, "exact", exact)
    command = "compare", a, reference, copy, f"--json --test {test} --reference", reference
    first, best, same = json.loads(cli(*command, "--metric exact --source", source))["systems"]
    sources, references, lines = map(lines_of, (source, reference, a))
    right = [one == wanted for one, wanted in zip(lines, references, strict=True)]
    assert first["exact"]["score"] == pytest.approx(100 * sum(right) / len(right))
    assert (best["exact"]["score"], same["exact"]["p_value"]) == (100, 1)
    assert best["exact"]["p_value"] < 0.05
    assert asked[: len(lines)] == list(zip(sources, lines, references, strict=True))
    assert len(asked) == len(lines) + right.count(False)

    assert "needs --source" in cli_error(*command, "--metric exact")
    assert "needs --user-dir" in cli_error(*command, "--metric comet")
    monkeypatch.setitem(SENTENCE_METRICS, "exact", lambda *_: [1.0])
    assert "a finite score" in cli_error(*command, "--metric exact --source", source)


def test_the_table_names_systems_and_signatures(cli, cli_error, files, corpus):
    reference, a, b, _ = files
    table = cli("compare", a, b, "--reference", reference)
    assert all(part in table for part in (str(a), str(b), "BLEU: nrefs:1|bs:1000", "chrF: nrefs"))
    assert "has 1500" in cli_error("compare", a, corpus / "train.en", "--reference", reference)


@pytest.mark.parametrize("test", ["bs", "ar"])
def test_a_system_scores_among_its_copies_as_it_does_alone(corpus, test):
    references = (corpus / "test.en").read_text("utf-8").splitlines()
    a, b, c = ([" ".join(line.split()[cut:]) for line in references] for cut in (1, 2, 3))
    scoring, others = Scoring(test=test, samples=50), [c, b, a, c, b]
    alone = [scoring.compare([a, one], references).systems[1] for one in others]
    assert scoring.compare([a, *others], references).systems[1:] == alone
