"""Results as terminal tables."""

from typing import Any

from tabulate import tabulate

from depthplug.analysis.significance import METRICS, SIGNIFICANCE_LEVEL, Comparison, format_p


def grid_table(report: dict[str, Any]) -> str:
    """The contents of `grid.json`, a row for each cell."""
    full, oracle = report["cells"][0], report["oracle"]

    def quality(row: dict[str, Any]) -> list[str]:
        return [
            f"{row['bleu']:.2f}",
            "" if row is full else f"{row['bleu'] - full['bleu']:+.2f}",
            format_p(row["bleu_p_value"]),
            f"{row['chrf']:.2f}",
            format_p(row["chrf_p_value"]),
        ]

    rows = [
        [
            name := f"{cell['encoder_depth']}+{cell['decoder_depth']}",
            *quality(cell),
            f"{cell['tokens_per_second']:,.0f}",
            f"{cell['speedup']:.2f}x",
            "yes" if cell["pareto"] else "",
            f"{oracle['histogram'][name] / report['sentences']:.1%}",
        ]
        for cell in report["cells"]
    ]
    rows.append(["oracle", *quality(oracle)])
    headers = ["enc+dec", "BLEU", "diff", "p", "chrF", "p", "tokens/s", "speed", "Pareto", "picked"]
    return "\n".join(
        [
            f"{report['label']}: {report['sentences']} sentences, "
            f"beam {report['settings']['beam']}, {report['machine']}",
            _table(rows, headers),
            "oracle: each sentence at its best cell by chrF; picked: how often that is this cell",
            *_footnotes("full depth", report["signatures"]),
        ]
    )


def comparison_table(names: list[str], comparison: Comparison) -> str:
    """A row for each system. The first is the baseline."""
    rows = []
    for name, system in zip(names, comparison.systems, strict=True):
        row = [name]
        for metric, one in system.items():
            spread = "" if one.interval is None else f" +/- {one.interval:.2f}"
            difference = one.score - comparison.systems[0][metric].score
            shown = "" if one.p_value is None else f"{difference:+.2f}"
            row += [f"{one.score:.2f}{spread}", shown, format_p(one.p_value)]
        rows.append(row)
    headers = ["system", *(column for title in METRICS.values() for column in (title, "diff", "p"))]
    return "\n".join([_table(rows, headers), *_footnotes(names[0], comparison.signatures)])


def _table(rows: list[list[str]], headers: list[str]) -> str:
    align = ["left", *["right"] * (len(headers) - 1)]
    return str(tabulate(rows, headers, disable_numparse=True, colalign=align))


def _footnotes(baseline: str, signatures: dict[str, str]) -> list[str]:
    return [
        f"* differs from {baseline} at p < {SIGNIFICANCE_LEVEL} in a paired test",
        *(f"{METRICS[metric]}: {signature}" for metric, signature in signatures.items()),
    ]
