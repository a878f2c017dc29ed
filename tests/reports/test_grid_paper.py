"""`depthplug table` on the folder of a grid."""

import csv
import io
import json
import re
from statistics import fmean

import pytest

from depthplug.evaluation.decoding import Decoding
from depthplug.evaluation.selection import pareto_front, ranked_by
from depthplug.evaluation.sentence_metrics import SENTENCE_METRICS
from depthplug.search.policy import Policy
from tests.helpers import ROOT, lines_of


def test_a_grid_as_tables_and_a_figure(cli, cli_error, checkpoint, corpus, tmp_path):
    policy, out, label = tmp_path / "policy.json", tmp_path / "grid", "=50% of $x_1$"
    Policy(exit_policy="confidence", exit_thresholds=(0.125, 0.5)).write(policy, {})
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    flags = "--encoder-depth 1,3 --decoder-depth 1 --beam 2 --lenpen 0.7 --batch-size 6"
    cli("grid", checkpoint, *text, flags, "--latency-lines 0 --policy-file", policy, "--out", out)
    report = json.loads((out / "grid.json").read_text()) | {"label": label}
    (out / "grid.json").write_text(json.dumps(report))

    rows = list(csv.DictReader(io.StringIO(cli("table", out, "--format csv"))))
    cells = ["3+3", "3+1", "1+1"]
    assert [one["system"] for one in rows] == [*cells, *(f"{x}b1" for x in cells), "confidence (1)"]
    measured = report["cells"] + report["other_beams"] + report["policies"]
    for row, found in zip(rows[1:], measured[1:], strict=True):
        for name in "bleu", "bleu_interval", "seconds", "seconds_interval":
            assert float(row[name]) == pytest.approx(found[name], abs=1e-4)
    assert rows[0]["method"].startswith(f"'{label}")

    cli("table", out, "--out", tmp_path / "table.tex", "--plot", tmp_path / "figure.pdf")
    typeset = (tmp_path / "table.tex").read_text()
    for part in r"=50\% of \$x\_1\$", "beam 2, lenpen 0.7", "batch-size 6", "0.125", "tok:13a":
        assert part in typeset
    figure = (tmp_path / "figure.pdf").read_bytes()
    assert figure.startswith(b"%PDF")
    assert b"/Type3" not in figure
    assert "would overwrite" in cli_error("table", out, "--out", out / "grid.json")


def test_a_grid_without_intervals_and_a_damaged_one(cli, cli_error, tmp_path):
    report = json.loads((ROOT / "scripts/benchmarks/results/quickstart.json").read_text())
    cells = [{x: y for x, y in one.items() if "interval" not in x} for one in report["cells"]]
    (tmp_path / "grid.json").write_text(json.dumps(report | {"cells": cells}))
    assert f"| {cells[0]['bleu']:.2f} " in cli("table", tmp_path, "--plot", tmp_path / "plot.png")
    (tmp_path / "grid.json").write_text(json.dumps(report | {"cells": [{}]}))
    assert "is damaged" in cli_error("table", tmp_path)


def test_the_frontier_follows_the_metric(cli, cli_error, checkpoint, corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(
        SENTENCE_METRICS, "short", lambda _, outputs, __: [-len(x) for x in outputs]
    )
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    flags = "--cells 1+1,2+3 --beam 1 --latency-lines 0 --metric short --out", tmp_path
    assert re.search(r"enc\+dec +short +diff +p +BLEU", cli("grid", checkpoint, *text, *flags))
    report = json.loads((tmp_path / "grid.json").read_text())
    lines = lines_of(tmp_path / "translations/3+3.txt")
    assert report["cells"][0]["short"] == pytest.approx(-fmean(map(len, lines)))
    for metric, one in ("short", report), ("chrf", ranked_by(report, "chrf")):
        points = [(x["speedup"], x[metric]) for x in one["cells"]]
        assert [x["pareto"] for x in one["cells"]] == pareto_front(points)
    assert "short: nrefs:1" in cli("table", tmp_path)
    printed = cli("table", tmp_path, "--metric chrf --plot", tmp_path / "plot.png")
    assert f"| {report['cells'][0]['chrf']:.2f} ± " in printed
    assert "give `grid` --metric chrf++" in cli_error("table", tmp_path, "--metric chrf++")


def test_the_interval_of_the_seconds_leaves_out_what_hit_both():
    full, half, noisy = (Decoding([], one) for one in ([2, 8, 2, 4], [1, 4, 1, 2], [2, 3, 1, 2]))
    assert half.interval(full) == 0
    assert 0 < noisy.interval(full) < 4
    assert full.interval(full) is None
