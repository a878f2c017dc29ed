"""An experiment's tables, ours beside the paper's, as Markdown, LaTeX or CSV."""

import csv
import io
from collections.abc import Callable
from functools import partial
from typing import Any

from depthplug.evaluation.significance import format_p, metric_title
from depthplug.reports.results import Results
from depthplug.reports.typesetting import (
    escape_csv,
    escape_latex,
    escape_markdown,
    latex,
    markdown,
)

Figures = dict[str, Any]

_CSV_FIGURES = (
    *("bleu", "spread", "seeds", "paper", "difference", "gain", "p"),
    *("exit", "seconds", "picked", "perplexity", "loss", "loss_spread", "width", "parameters"),
    *("bits", "bits_spread", "blocks", "share", "flops", "batch", "target_tokens", "failed"),
)
_METRICS = {"sacrebleu": "sacreBLEU", "tokenised": "tokenised BLEU", "none": "perplexity"}
_BITS, _LOSS = "bits per byte", "validation losses"


def _bleu(figures: Figures) -> str:
    spread = f" ± {figures['spread']:.2f} ({figures['seeds']})" if "spread" in figures else ""
    return f"{figures['bleu']:.2f}{spread}"


def _loss(name: str, figures: Figures) -> str:
    several = f"{name}_spread" in figures
    spread = f" ± {figures[f'{name}_spread']:.3f} ({figures['seeds']})" if several else ""
    return f"{figures[name]:.3f}{spread}"


def _gain(figures: Figures) -> str:
    test = f" (p = {format_p(figures['p']).strip()})" if "p" in figures else ""
    return f"{figures['gain']:+.2f}{test}"


# For each figure that a table can show, its name and its text.
_MEASURES: dict[str, tuple[str, Callable[[Figures], str]]] = {
    "bleu": ("BLEU", _bleu),
    "paper": ("paper's", lambda one: f"{one['paper']:g}"),
    "difference": ("− paper's", lambda one: f"{one['difference']:+.{2 if 'bleu' in one else 3}f}"),
    "gain": ("− baseline", _gain),
    "exit": ("average exit", lambda one: f"{one['exit']:.2f}"),
    "flops": ("MFLOPs", lambda one: f"{one['flops'] / 1e6:.2f}"),
    "seconds": ("seconds", lambda one: f"{one['seconds']:.1f}"),
    "picked": ("% picked", lambda one: f"{one['picked']:.1f}"),
    "perplexity": ("perplexity", lambda one: f"{one['perplexity']:.2f}"),
    "loss": ("validation loss", partial(_loss, "loss")),
    "bits": ("validation bits per byte", partial(_loss, "bits")),
    "blocks": ("blocks per token", lambda one: f"{one['blocks']:.0f}"),
    "share": ("% of the deeper model's gain", lambda one: f"{one['share']:.0f}"),
    "width": ("width", lambda one: f"{one['width']:.0f}"),
    "parameters": ("parameters", lambda one: f"{one['parameters']:,.0f}"),
}


def render(results: Results, kind: str) -> str:
    """All tables. `kind` is "markdown", "latex" or "csv"."""
    tables = [
        (table, [[results.figures(**cell) for cell in row["cells"]] for row in table["rows"]])
        for table in results.record["tables"]
    ]
    if kind == "csv":
        return _csv(results, tables)
    layout = latex if kind == "latex" else markdown
    caption = _caption(results)
    title = metric_title(results.metric)
    parts = [layout(table["title"], *_lay_out(table, figures, title)) for table, figures in tables]
    if kind == "latex":
        return "\n\n".join([escape_latex(caption), *parts]) + "\n"
    return "\n\n".join([escape_markdown(caption), *parts]) + "\n"


def _metric(results: Results) -> str:
    if not results.record.get("test", True):
        return _LOSS
    if results.record["bleu"] == "none" and results.shows("bits"):
        return _BITS
    if results.metric != "bleu":
        return metric_title(results.metric)
    masked = results.record.get("task") == "depth_masked_language_modeling"
    return "masked " * masked + _METRICS[results.record["bleu"]]


def _caption(results: Results) -> str:
    settings = results.record["settings"]
    scale = f" At scale {settings['scale']}, which is no reproduction of a paper."
    machines = "; ".join(sorted(results.machines)) or "nothing yet"
    method = ". Several seeds give their mean"
    if results.signature:
        method = (
            f" ({results.signature}). Several seeds are given as mean ± standard deviation "
            "(seeds), and p is from the paired bootstrap of the first"
        )
    if results.shows("loss"):
        method = f"{method}. Validation loss is in nats a token, without label smoothing"
    if results.shows("share"):
        method = f"{method}. A share is left out if the gain is within the seeds' spread"
    metric = _metric(results)
    # Bits per byte are of the validation set, and the count is of the test set.
    amount = "" if metric in (_BITS, _LOSS) else f" on {results.sentences} sentences"
    return (
        f"{settings['title']}.{scale * (settings['scale'] != 'full')} Scores are "
        f"{metric}{amount}{method}. Decoded on: {machines}.{_batch(results)}"
    )


def _batch(results: Results) -> str:
    batches = results.batches()

    def span(key: str) -> str:
        values = {one[key] for one in batches if key in one}
        return (
            " to ".join(f"{one:,}" for one in sorted({min(values), max(values)})) if values else ""
        )

    if not span("tokens"):
        return ""
    each = " for each pair" * bool(results.record["settings"].get("batch_for_each_pair"))
    counted = f", and training counted {span('target_tokens')} target tokens on average"
    return (
        f" A full update had {span('tokens')} tokens, for the recipe's "
        f"{results.record['settings']['batch']:,}{each}{counted * bool(span('target_tokens'))}."
    )


def _lay_out(
    table: dict[str, Any], figures: list[list[Figures]], metric: str
) -> tuple[list[str], list[list[str]]]:
    """Each figure gets a line of its row, or in a table of one column a column."""
    shown, titles = (
        [*table["show"]],
        {x: one for x, (one, _) in _MEASURES.items()} | {"bleu": metric},
    )
    if scores := [one for one in ("bleu", "bits", "loss") if one in shown]:
        place = shown.index(scores[0]) + 1
        shown[place:place] = "paper", "difference", "gain"

    def has(name: str, cells: list[Figures]) -> bool:
        return name == shown[0] or any(name in cell for cell in cells)

    def text(name: str, cell: Figures) -> str:
        figure = _MEASURES[name][1](cell) if name in cell else ""
        if name != shown[0] or "failed" not in cell:
            return figure
        return f"{figure} ({cell['failed']} failed)" if figure else "failed"

    labelled = list(zip((row["label"] for row in table["rows"]), figures, strict=True))
    if len(table["columns"]) == 1:
        shown = [name for name in shown if has(name, [row[0] for row in figures])]
        rows = [[label, *(text(name, row[0]) for name in shown)] for label, row in labelled]
        return ["", *(titles[name] for name in shown)], rows
    return ["", "", *table["columns"]], [
        [label * (name == shown[0]), titles[name], *(text(name, cell) for cell in row)]
        for label, row in labelled
        for name in shown
        if has(name, row)
    ]


def _csv(results: Results, tables: list[tuple[dict[str, Any], list[list[Figures]]]]) -> str:
    """A line for each cell."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    texts = "table", "row", "column", "system", "baseline", "scale", "metric", "signature"
    writer.writerow([*texts, escape_csv(results.metric), *_CSV_FIGURES[1:]])
    method = results.record["settings"]["scale"], _metric(results), results.signature
    for table, figures in tables:
        for row, found in zip(table["rows"], figures, strict=True):
            for column, cell, one in zip(table["columns"], row["cells"], found, strict=True):
                labels = table["title"], row["label"], column, cell["system"], cell["against"] or ""
                safe = map(escape_csv, (*labels, *method))
                numbers = [round(one[name], 4) if name in one else "" for name in _CSV_FIGURES]
                writer.writerow([*safe, *numbers])
    return out.getvalue()
