"""Score the finished runs of nxm_vs_fixed.sh: each N×M model against each fixed-depth model.

Prints a Markdown table, and writes OUT/results.json. A run's folder that holds dictionaries is
taken for a stock fairseq model, and one that holds outputs but no checkpoint is scored from those.
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

import depthplug
from depthplug.analysis.significance import Scoring, format_p
from depthplug.base.outputs import write_json, write_text
from depthplug.text.lines import read_columns, read_lines

CELLS = "6+6", "6+2", "3+3", "6+1", "1+1"
NXM = "exact", "sampled", "two-pass"
COMPARISONS = *((name, "fixed") for name in NXM), *((name, "exact") for name in NXM[1:])


def translations(run: Path, cell: str, sources: list[str]) -> list[str] | None:
    """A run's output at a cell, decoded once. None if the run is not finished."""
    checkpoint, saved = run / "checkpoint.pt", run / f"test.{cell}.txt"
    if checkpoint.is_file() and (
        not saved.is_file() or saved.stat().st_mtime < checkpoint.stat().st_mtime
    ):
        translator = depthplug.load(checkpoint, data=run if any(run.glob("dict.*.txt")) else None)
        n, m = map(int, cell.split("+"))
        lines = translator.translate(
            sources, encoder_depth=n, decoder_depth=m, warn=False, split_sentences=False
        )
        write_text(saved, "\n".join(lines) + "\n")
    return list(read_lines(saved)) if saved.is_file() else None


def score_cell(
    out: Path, cell: str, sources: list[str], references: list[str], scoring: Scoring
) -> dict[str, Any]:
    runs = {"fixed": out / cell, **{name: out / name for name in NXM}}
    outputs = {name: one for name, run in runs.items() if (one := translations(run, cell, sources))}
    bleu = scoring.bleu(references)
    result: dict[str, Any] = {
        "bleu": {name: bleu.corpus_score(one, None).score for name, one in outputs.items()}
    }
    for baseline in filter(outputs.__contains__, ("fixed", "exact")):
        if not (names := [one for one in outputs if (one, baseline) in COMPARISONS]):
            continue
        comparison = scoring.compare([outputs[one] for one in (baseline, *names)], references)
        theirs, *others = (
            {metric: asdict(score) for metric, score in system.items()}
            for system in comparison.systems
        )
        for name, ours in zip(names, others, strict=True):
            result[f"{name} vs {baseline}"] = {
                baseline: theirs,
                name: ours,
                "signatures": comparison.signatures,
            }
    return result


def table(results: dict[str, dict[str, Any]]) -> str:
    """A row for each model's BLEU, then one for each comparison."""

    def bleu(result: dict[str, Any], name: str) -> str:
        return f"{result['bleu'][name]:.2f}" if name in result["bleu"] else ""

    def difference(result: dict[str, Any], name: str, baseline: str) -> str:
        if not (comparison := result.get(f"{name} vs {baseline}")):
            return ""
        ours, theirs = comparison[name]["bleu"], comparison[baseline]["bleu"]
        return f"{ours['score'] - theirs['score']:+.2f} (p = {format_p(ours['p_value']).strip()})"

    rows = [[name, *(bleu(one, name) for one in results.values())] for name in ("fixed", *NXM)]
    rows += [
        [" − ".join(names), *(difference(one, *names) for one in results.values())]
        for names in COMPARISONS
    ]
    shown = [row for row in rows if any(row[1:])]
    return str(tabulate(shown, ["Model", *results], tablefmt="github", disable_numparse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--samples", type=int, help="of the bootstrap (default: sacreBLEU's)")
    args = parser.parse_args()
    out, scoring = args.out, Scoring(samples=args.samples)
    sources, references = read_columns([out / f"data/bin/text/test.{one}" for one in ("de", "en")])
    results = {cell: score_cell(out, cell, sources, references, scoring) for cell in CELLS}
    write_json(out / "results.json", results)
    print(table(results))


if __name__ == "__main__":
    main()
