"""Writes the manual's tables of figures from the JSON in benchmarks/results/.

A page has `<!-- table: NAME -->` before each.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from reference import table

from depthplug.base.outputs import write_text

RESULTS = Path(__file__).parent / "benchmarks/results"
Row = dict[str, Any]
SETTING = "Batch {batch}, beam {beam}"


def read(name: str | Path) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def results(name: str, **labels: str) -> list[Row]:
    return [one | labels for one in read(name)["results"]]


def cells(name: str, **labels: str) -> list[Row]:
    """A grid's rows, with every beam."""
    report = read(name)
    return [
        {
            "cell": "{encoder_depth}+{decoder_depth}".format_map(one),
            "beam": report["settings"]["beam"],
            "bold": "**" if one["pareto"] else "",
            **one,
            **labels,
        }
        for one in report["cells"] + report.get("other_beams", [])
    ]


def filled(template: str, row: Row) -> str:
    """Empty if the row lacks one of its figures."""
    is_known = all(row.get(one) is not None for one in re.findall(r"{([^:}]+)", template))
    return template.format_map(row) if is_known else ""


def listed(rows: Iterable[Row], columns: dict[str, str]) -> str:
    return table(list(columns), ([filled(x, row) for x in columns.values()] for row in rows))


def pivot(rows: Iterable[Row], left: dict[str, str], column: str, entry: str) -> str:
    """A line for each value of the `left` columns, and a column for each value of `column`."""
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        line = lines.setdefault(tuple(filled(one, row) for one in left.values()), {})
        line[filled(column, row)] = filled(row.get("entry", entry), row)
    heads = list(dict.fromkeys(name for line in lines.values() for name in line))
    body = ([*key, *(line.get(one, "") for one in heads)] for key, line in lines.items())
    return table([*left, *heads], body)


def in_int8(name: str, **labels: str) -> list[Row]:
    rows = (one for one in results(name, **labels) if one.get("cell", "6+6") == "6+6")
    return [one for one in rows if one["system"].endswith("int8")]


def beside_peer(name: str) -> str:
    rows = []
    for instructions, file in ("AVX-512", name), ("AVX2", f"{name}-avx2"):
        for one in in_int8(file, instructions=instructions):
            if one["system"].startswith("depthplug"):
                rows.append(one | {"entry": "{tokens/s:,} (**{over CTranslate2:.2f}**)"})
                rows.append(one | {"system": "Share of the limit", "entry": "{share of limit:.0%}"})
            else:
                rows.append(one)
    return pivot(rows, {"Instructions": "{instructions}", "": "{system}"}, SETTING, "{tokens/s:,}")


def beside_fairseq() -> str:
    rows = (one for one in results("speed-base") if one["system"] != "CTranslate2 int8")
    shown = (one for one in rows if one["cell"] == "6+6" or "shortlist" in one["system"])
    entry = "{tokens/s:,} ({over fairseq at full depth:.1f})"
    return pivot(shown, {"Cell": "{cell}", "System": "{system}"}, SETTING, entry)


def training() -> str:
    rows = results("training", set="AVX-512") + results("training-avx2", set="AVX2")
    entry = "{target tokens/s:,} ({over stock:.2f})"
    return pivot(rows, {"Training": "{system}"}, "{set}, {precision}", entry)


def by_beam(**files: str) -> str:
    rows = [row for label, name in files.items() for row in cells(name, model=label)]
    rows.sort(key=lambda one: -one["beam"])
    left = {"Model": "{model}"} if len(files) > 1 else {}
    entry = "{bold}{bleu:.2f}, {speedup:.2f}{bold}"
    return pivot(rows, {**left, "Depth": "{cell}"}, "Beam {beam}", entry)


def quickstart() -> str:
    wanted = {("6+6", 2), ("6+6", 1), *((one, 5) for one in ("6+6", "6+3", "6+2", "6+1", "1+1"))}
    rows = (one for one in cells("quickstart") if (one["cell"], one["beam"]) in wanted)
    columns = {"Cell": "{cell}", "Beam": "{beam}", "BLEU": "{bleu:.2f}", "p": "{bleu_p_value:.3f}"}
    return listed(rows, columns | {"Speed": "{speedup:.2f}", "ms": "{latency:.1f}"})


def dedicated() -> str:
    runs = {"fixed-6+6": "fixed-6+6", "fixed-6+2": "fixed-6+2", "focused": "focused", "nxm": "grid"}
    rows = (row for run, name in runs.items() for row in cells(f"iwslt15-small/{name}", run=run))
    shown = (one for one in rows if one["cell"] in {"6+6", "6+2", "6+1"})
    return pivot(shown, {"Run": "`{run}`"}, "{cell}", "{bleu:.2f}")


def iwslt15() -> str:
    rows = [one for one in cells("iwslt15/grid") if one["encoder_depth"] == 6]
    for one in read("iwslt15/grid")["policies"]:
        rows.append(one | {"cell": "{exit_policy}, up to {decoder_depth}".format_map(one)})
    columns = {"System": "{cell}", "BLEU": "{bleu:.2f}", "p": "{bleu_p_value:.3f}"}
    return listed(
        rows, columns | {"Average exit": "{average_exit:.2f}", "Seconds": "{seconds:.1f}"}
    )


def agreement() -> str:
    names = "t5-small", "t5-base", "bart-large-cnn"
    rows = [row for one in names for row in results(f"published/agreement-{one}", model=one)]
    same = (one | {"what": "Same lines", "entry": "{as transformers}"} for one in rows)
    both = *same, *(one | {"what": "BLEU"} for one in rows)
    return pivot(both, {"Model": "{model}"}, "{what}, {precision}", "{BLEU:.2f}")


def designs() -> str:
    runs = read("residual-designs/rates")["runs"].items()
    rows = (x | {"design": name, "rate": rate} for name, own in runs for rate, x in own.items())
    return pivot(rows, {"Design": "`{design}`"}, "Rate {rate}", "{nll:.3f}, {bleu:.2f}")


def thoughts() -> str:
    def bits(run: str) -> str:
        files = RESULTS.glob(f"recurrent-depth/{run}-L2/*/test/score.json")
        seeds = [read(one.with_suffix(""))["bits_per_byte"] for one in files]
        return f"{fmean(seeds):.3f}" + (f" ± {stdev(seeds):.3f}" if len(seeds) > 1 else "")

    labels = {
        "plain": "Plain",
        "plain-2x": "Plain, 4 layers",
        "loops-2": "2 loops",
        "ponder-1": "PonderLM-2, 1 thought",
        "lrt-0": "LRT",
        "lrt-1": "LRT, 1 thought",
        "lrt-2x": "LRT, 4 layers",
    }
    return table(["Model", "Bits per byte"], ([one, bits(run)] for run, one in labels.items()))


TABLES: dict[str, Callable[[], str]] = {
    **{one.__name__: one for one in (training, quickstart, dedicated, iwslt15, agreement)},
    "designs": designs,
    "thoughts": thoughts,
    "fairseq": beside_fairseq,
    "base": partial(beside_peer, "speed-base"),
    "t5-small": partial(beside_peer, "published/speed-t5-small"),
    "frontier": partial(by_beam, model="published/frontier"),
    "beams": partial(by_beam, model="iwslt15-small/focused-beams"),
    "skipping": partial(by_beam, **{x: f"published/skipping-{x}" for x in ("t5-small", "t5-base")}),
    "memory": lambda: pivot(in_int8("speed-base"), {"": "{system}"}, SETTING, "{added MB:.0f}"),
    "start": lambda: listed(
        results("start"), {"Model file": "{system}", "Seconds": "{seconds:.2f}"}
    ),
    "exits": lambda: listed(
        results("exit-speed"),
        {
            "Batch, beam": "{batch}, {beam}",
            "Average exit": "{average exit:.2f}",
            "Speed": "{speed:.2f}",
            "Speed of its ceiling": "{speed of its ceiling:.2f}",
            "Replayed on Base": "{replayed at base:.2f}",
        },
    ),
    "residuals": lambda: listed(
        results("residuals"),
        {
            "Design": "`{design}`",
            "Training": "{training cost:.2f}",
            "MB at 6+6, 24+24": "{activations MB:,}, {deep MB:,}",
            "Batch 1, beam 1": "{decoding cost, batch 1, beam 1:.2f}",
            "Batch 32, beam 4": "{decoding cost, batch 32, beam 4:.2f}",
        },
    ),
    "recurrence": lambda: listed(
        results("recurrence-base"),
        {
            "Decoder": "{system}",
            "Layer calls": "{blocks}",
            "Batch 1, beam 1": "{batch 1, beam 1:.2f}",
            "Batch 32, beam 4": "{batch 32, beam 4:.2f}",
        },
    ),
    "drafting": lambda: listed(
        results("published/drafting-t5-small"),
        {
            "Setting": "{setting}",
            "Guesses accepted": "{accepted:.0%}",
            "Same lines": "{same lines:.0%}",
            "Speed": "{speed:.2f}",
        },
    ),
}


def with_tables(page: str) -> str:
    marked = r"(<!-- table: (\S+) -->\n)(?:\n?\|.*\n)*"
    return re.sub(marked, lambda found: f"{found[1]}\n{TABLES[found[2]]()}", page)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("pages", type=Path, help="the folder of the manual's reference")
    for path in arguments.parse_args().pages.glob("*.md"):
        write_text(path, with_tables(path.read_text("utf-8")))
