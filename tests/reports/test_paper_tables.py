"""`depthplug table`, on a folder that is written by hand."""

import csv
import io
import json
from statistics import fmean, stdev

import pytest
from sacrebleu import corpus_bleu, corpus_chrf

from depthplug.evaluation.sentence_metrics import SENTENCE_METRICS

REFERENCES = [f"The dog number {n} runs to the old house, again." for n in range(12)]
LABEL = r"=1+1 | 50% of R&D_x \input{a} [b]"


def spoiled(count):
    return ["A cat sits, again."] * count + REFERENCES[count:]


def bleu(lines, **flags):
    return corpus_bleu(lines, [REFERENCES], **flags).score


def write_run(folder, run, seed, outputs):
    test = folder / run / f"seed-{seed}/test"
    (test / "translations").mkdir(parents=True)
    cells = []
    for (n, m), lines in outputs.items():
        (test / f"translations/{n}+{m}.txt").write_text("\n".join(lines) + "\n")
        cells.append({"encoder_depth": n, "decoder_depth": m, "average_exit": m, "seconds": seed})
    report = {"format_version": 1, "machine": "a CPU", "cells": cells, "policies": []}
    (test / "grid.json").write_text(json.dumps(report))


def write_experiment(folder, kind="sacrebleu", version=1):
    def row(label, system, against=None, paper=None):
        return {"label": label, "cells": [{"system": system, "against": against, "paper": paper}]}

    rows = [
        row(LABEL, "ours/1+2", "base/1+2", 30.5),
        row("absent", "absent/1+2", "base/1+2", 20),
        row("oracle", "best/oracle"),
        row("share", "best/1+1"),
    ]
    record = {
        "format_version": version,
        "settings": {"title": "T", "scale": "small"},
        "bleu": kind,
        "target_lang": "en",
        "lowercase": False,
        "oracles": {"best": {"1+1": "shallow", "1+2": "base"}},
        "tables": [{"title": "A & B", "show": ["bleu", "seconds"], "columns": [""], "rows": rows}],
    }
    (folder / "experiment.json").write_text(json.dumps(record))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "text").mkdir()
    for name in "test.en", "test.tokenised":
        (tmp_path / "text" / name).write_text("\n".join(REFERENCES) + "\n")
    write_experiment(tmp_path)
    write_run(tmp_path, "ours", 1, {(1, 2): spoiled(1)})
    write_run(tmp_path, "ours", 2, {(1, 2): spoiled(3)})
    write_run(tmp_path, "base", 1, {(1, 2): spoiled(8)})
    write_run(tmp_path, "shallow", 1, {(1, 1): REFERENCES[:9] + ["No."] * 3})
    (tmp_path / "absent/seed-1").mkdir(parents=True)
    return tmp_path


def rows_of(cli, folder):
    return list(csv.DictReader(io.StringIO(cli("table", folder, "--format csv"))))


def test_another_metric_takes_the_place_of_bleu(folder, cli, monkeypatch):
    write_experiment(folder, "tokenised")
    (folder / "text/test.de").write_text("Hund\n" * len(REFERENCES))
    ours, *_ = csv.DictReader(io.StringIO(cli("table", folder, "--format csv --metric chrf++")))
    scores = [corpus_chrf(spoiled(x), [REFERENCES], word_order=2).score for x in (1, 3, 8)]
    assert float(ours["chrf++"]) == pytest.approx(fmean(scores[:2]), abs=1e-4)
    assert float(ours["gain"]) == pytest.approx(fmean(scores[:2]) - scores[2], abs=1e-4)
    assert float(ours["p"]) < 0.05
    assert (ours["paper"], ours["metric"]) == ("", "chrF++")  # The paper's figure is BLEU.
    assert "nw:2" in ours["signature"]
    monkeypatch.setitem(SENTENCE_METRICS, "letters", lambda sources, *_: map(len, sources))
    printed = cli("table", folder, "--metric letters")
    assert "| 4.00 ± 0.00 (2)" in printed
    assert "BLEU" not in printed


def test_the_figures(folder, cli):
    ours, absent, oracle, share = rows_of(cli, folder)
    scores = [bleu(spoiled(1)), bleu(spoiled(3))]
    expected = {
        "bleu": fmean(scores),
        "spread": stdev(scores),
        "seeds": 2,
        "difference": fmean(scores) - 30.5,
        "gain": fmean(scores) - bleu(spoiled(8)),
        "seconds": 1.5,
    }
    assert {name: float(ours[name]) for name in expected} == pytest.approx(expected, abs=1e-4)
    assert float(ours["p"]) < 0.05
    assert [absent[name] for name in ("paper", *expected, "p")] == ["20", *[""] * 7]
    assert (float(oracle["bleu"]), float(share["picked"])) == (100, 75)


def test_tokenised_bleu_is_told_apart(folder, cli):
    assert "Scores are sacreBLEU" in cli("table", folder)
    write_experiment(folder, "tokenised")
    assert "Scores are tokenised BLEU" in cli("table", folder)
    expected = fmean(bleu(spoiled(n), tokenize="none") for n in (1, 3))
    assert expected != pytest.approx(fmean(bleu(spoiled(n)) for n in (1, 3)), abs=0.1)
    assert float(rows_of(cli, folder)[0]["bleu"]) == pytest.approx(expected, abs=1e-4)


def test_text_stays_text(folder, cli):
    assert rows_of(cli, folder)[0]["row"] == f"'{LABEL}"
    assert r"| =1+1 \| 50% of R&D\_x \\input{a} \[b] |" in cli("table", folder)
    cli("table", folder, "--out", folder / "table.tex")
    latex = (folder / "table.tex").read_text("utf-8")
    assert r"=1+1 $|$ 50\% of R\&D\_x \textbackslash{}input\{a\} {[}b{]}" in latex
    assert r"\caption{A \& B}" in latex
    assert "no reproduction" in latex
    assert latex.isascii()


def test_mistakes(folder, cli_error):
    assert "name a folder of `depthplug recipe`" in cli_error("table", folder / "ours")
    (folder / "ours/seed-2/test/translations/1+2.txt").write_text("cut off\n")
    assert "1+2.txt" in cli_error("table", folder)
    write_experiment(folder, version=2)
    assert "version" in cli_error("table", folder)
    (folder / "experiment.json").write_text("{")
    assert "is damaged" in cli_error("table", folder)


@pytest.mark.parametrize(("deeper", "share"), [((0.7, 0.7), "75"), ((0.6, 0.8), "")])
def test_the_share_of_the_deeper_models_gain(deeper, share, folder, cli):
    """The gain is 0.1, which is within the second pair's spread."""
    for run, values in ("lrt", (0.79, 0.81)), ("thought", (0.72, 0.73)), ("deep", deeper):
        for seed, bits in enumerate(values, 1):
            (test := folder / run / f"seed-{seed}/test").mkdir(parents=True)
            score = {"format_version": 1, "machine": "a CPU", "perplexity": 9, "decoder_depth": 2}
            score.update(nll=2, layers=2, width=8, parameters=1234)
            for path in test / "score.json", test.with_name("valid.json"):
                path.write_text(json.dumps({**score, "bits_per_byte": bits, "blocks_per_token": 4}))
    cell = {"system": "thought/default", "against": "lrt/default", "deeper": "deep/default"}
    rows = [{"label": "K = 1", "cells": [{**cell, "paper": 0.825}]}]
    shown = ["bits", "blocks", "parameters", "share"]
    record = json.loads((folder / "experiment.json").read_text())
    record.update(
        bleu="none", tables=[{"title": "T", "show": shown, "columns": [""], "rows": rows}]
    )
    (folder / "experiment.json").write_text(json.dumps(record))
    found = [one.strip() for one in cli("table", folder).splitlines()[-1].split("|")[2:-1]]
    assert found == ["0.725 ± 0.007 (2)", "0.825", "-0.100", "4", "1,234", *filter(None, [share])]
