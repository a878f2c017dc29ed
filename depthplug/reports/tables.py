"""Results as terminal tables."""

from typing import Any

from tabulate import tabulate

from depthplug.evaluation.selection import at_full_depth, fixed_rows, metric_of, row_name
from depthplug.evaluation.significance import SIGNIFICANCE_LEVEL, Comparison, format_p, metric_title
from depthplug.search.exit_rules import POLICIES

_LATENCY = "ms, p95: the median and the 95th percentile of the milliseconds for one sentence alone"
_BEAMS = (
    "bK: with a beam of K",
    "gain: score over the best full depth that takes no longer; faster: there is none",
)


def grid_table(report: dict[str, Any]) -> str:
    """The contents of `grid.json`, a row for each cell."""
    full, oracle = report["cells"][0], report["oracle"]
    second = "chrf" if (first := metric_of(report)) == "bleu" else "bleu"

    def quality(row: dict[str, Any]) -> list[str]:
        return [
            f"{row[first]:.2f}",
            "" if row is full else f"{row[first] - full[first]:+.2f}",
            format_p(row[f"{first}_p_value"]),
            f"{row[second]:.2f}",
            format_p(row[f"{second}_p_value"]),
        ]

    def speed(row: dict[str, Any]) -> list[str]:
        return [
            *_work(row),
            f"{row['tokens_per_second']:,.0f}",
            f"{row['speedup']:.2f}x",
            *_latency(row),
        ]

    def gain(row: dict[str, Any]) -> str:
        if row in rivals or len(rivals) == 1:
            return ""
        return "faster" if row["gain"] is None else f"{row['gain']:+.2f}"

    shares = {name: f"{x / report['sentences']:.1%}" for name, x in oracle["histogram"].items()}
    rivals = at_full_depth(fixed_rows(report))
    rows = [
        [
            name := row_name(cell),
            *quality(cell),
            *speed(cell),
            "yes" if cell["pareto"] else "",
            gain(cell),
            shares.get(name, ""),
        ]
        for cell in fixed_rows(report)
    ]
    policies = list(enumerate(report.get("policies", ()), 1))
    rows += [[f"policy {number}", *quality(one), *speed(one)] for number, one in policies]
    rows.append(["oracle", *quality(oracle), *(speed if "speedup" in oracle else _work)(oracle)])
    headers = ["enc+dec", metric_title(first), "diff", "p", metric_title(second), "p"]
    headers += ["exit", "MFLOPs", "tokens/s", "speed", "ms", "p95", "Pareto", "gain", "picked"]
    return "\n".join(
        [
            _title(report),
            _table(rows, headers),
            *(f"policy {number}: {_described(one)}, {one['file']}" for number, one in policies),
            *["tK: with K thoughts after each token"] * ("decode_thoughts" in full),
            *_BEAMS * (len(rivals) > 1),
            *[_LATENCY] * ("latency" in full),
            "oracle: each sentence at its best cell by chrF; picked: how often that is this cell",
            *_footnotes("full depth", report["signatures"]),
        ]
    )


def tuning_table(report: dict[str, Any]) -> str:
    """The contents of `tune.json`, a row for each trial."""
    trials = sorted(
        report["trials"],
        key=lambda one: ([*POLICIES].index(one["exit_policy"]), -one["average_exit"]),
    )
    full = report["trials"][0]
    rows = [
        [
            one["exit_policy"],
            f"{one['encoder_depth']}+{one['decoder_depth'] or full['decoder_depth']}",
            ",".join(f"{value:g}" for value in one["exit_thresholds"] or ()),
            str(one.get("beam", "")),
            one.get("precision", ""),
            f"{one['bleu']:.2f}",
            "" if one is full else f"{one['bleu'] - full['bleu']:+.2f}",
            *_work(one),
            f"{one['speedup']:.2f}x",
            *_latency(one),
            str(one.get("timings", 1)),
            "chosen" if one["chosen"] else "met" if one["meets_goal"] else "",
        ]
        for one in trials
    ]
    headers = ["policy", "enc+dec", "thresholds", "beam", "precision", "BLEU", "diff", "exit"]
    headers += ["MFLOPs", "speed", "ms", "p95", "timings", "goal"]
    footer = (
        f"goal: {report['goal']}",
        *[_LATENCY] * ("latency" in full),
        *_signatures(report["signatures"]),
    )
    return "\n".join([_title(report), _table(rows, headers), *footer])


def selector_table(origin: dict[str, Any]) -> str:
    """What `depthplug selector` records of its training."""
    figures = origin["cross_validated"].items()
    rows = [[name.replace("_", " ").replace("chrf", "chrF"), f"{one:.3f}"] for name, one in figures]
    return "\n".join([_title(origin), _table(rows, ["cross-validated", ""])])


def _title(report: dict[str, Any]) -> str:
    return (
        f"{report['label']}: {report['sentences']} sentences, "
        f"beam {report['settings']['beam']}, {report['machine']}"
    )


def _described(policy: dict[str, Any]) -> str:
    setup = f", beam {policy['beam']}, {policy['precision']}" if "beam" in policy else ""
    return f"{policy['exit_policy']}{setup}"


def _latency(row: dict[str, Any]) -> list[str]:
    return [f"{row[key]:.1f}" if key in row else "" for key in ("latency", "p95_latency")]


def _work(row: dict[str, Any]) -> list[str]:
    """The average exit and the decoder's MFLOPs a token, which an older `grid.json` lacks."""
    if "average_exit" not in row:
        return ["", ""]
    return [f"{row['average_exit']:.2f}", f"{row['flops_per_token'] / 1e6:.2f}"]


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
    titles = map(metric_title, comparison.signatures)
    headers = ["system", *(column for title in titles for column in (title, "diff", "p"))]
    return "\n".join([_table(rows, headers), *_footnotes(names[0], comparison.signatures)])


def _table(rows: list[list[str]], headers: list[str]) -> str:
    align = ["left", *["right"] * (len(headers) - 1)]
    return str(tabulate(rows, headers, disable_numparse=True, colalign=align))


def _footnotes(baseline: str, signatures: dict[str, str]) -> list[str]:
    return [
        f"* differs from {baseline} at p < {SIGNIFICANCE_LEVEL} in a paired test",
        *_signatures(signatures),
    ]


def _signatures(signatures: dict[str, str]) -> list[str]:
    note = "This is tokenised BLEU, which cannot be compared with BLEU on raw text."
    lines = [f"{metric_title(metric)}: {signature}" for metric, signature in signatures.items()]
    return lines + [note] * ("|tok:none|" in signatures["bleu"])
