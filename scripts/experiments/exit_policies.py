"""Gather the finished runs of exit_policies.sh in one Markdown table, and STUDY/exits/results.json.

The joint runs' policies are also tested against the study's fixed 6+6 model, once that is scored.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

from depthplug.analysis.significance import Scoring, format_p
from depthplug.analysis.tables import comparison_table
from depthplug.base.outputs import write_json
from depthplug.text.lines import read_columns

HEAD = "machine", "settings", "sentences", "signatures"


def rows_of(run: str, grid: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The systems worth showing. A frozen model's full depth is the N×M model's."""
    full, *cells = grid["cells"]
    systems = []
    if run.startswith(("nxm", "joint")):
        shown = [one for one in [full, *cells] if one["encoder_depth"] == full["encoder_depth"]]
        systems += [(f"{one['encoder_depth']}+{one['decoder_depth']}", one) for one in shown]
    systems += [(one["exit_policy"], one) for one in grid["policies"]]
    if run == "nxm":
        systems.append(("oracle", grid["oracle"]))
    for name, system in systems:
        figures = {key: value for key, value in system.items() if key != "file"}
        yield {"run": run, "system": name, "bleu_change": system["bleu"] - full["bleu"], **figures}


def table(rows: list[dict[str, Any]]) -> str:
    shown = [
        {
            "Run": row["run"],
            "System": row["system"],
            "BLEU": f"{row['bleu']:.2f}",
            "Change": f"{row['bleu_change']:+.2f}",
            "p": format_p(row["bleu_p_value"]).strip(),
            "Exit": f"{row['average_exit']:.2f}",
            "MFLOPs": f"{row['flops_per_token'] / 1e6:.2f}",
            "Seconds": f"{row['seconds']:.1f}",
            "Speed": f"{row['speedup']:.2f}",
        }
        for row in rows
    ]
    return str(tabulate(shown, "keys", tablefmt="github", disable_numparse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    study = parser.parse_args().study
    paths = {path.parts[-3]: path for path in study.glob("exits/*/test/grid.json")}
    if not paths:
        parser.error(f"{study} holds no finished run of exit_policies.sh")
    runs = sorted(paths, key=lambda run: (run != "nxm", run.startswith("joint"), run))
    grids = {run: json.loads(paths[run].read_text("utf-8")) for run in runs}
    rows = [row for run, grid in grids.items() for row in rows_of(run, grid)]
    results = {**{key: grids[runs[0]][key] for key in HEAD}, "rows": rows}
    print(table(rows))

    outputs = {"fixed 6+6 model": study / "6+6/test.6+6.txt"}
    for run in (one for one in runs if one.startswith("joint")):
        outputs[f"{run}, learned"] = paths[run].with_name("translations") / "policy-1.txt"
    if len(outputs) > 1 and all(path.is_file() for path in outputs.values()):
        references, *systems = read_columns([study / "data/bin/text/test.en", *outputs.values()])
        comparison = Scoring().compare(systems, references)
        results["against_fixed_model"] = {
            name: {metric: asdict(score) for metric, score in system.items()}
            for name, system in zip(outputs, comparison.systems, strict=True)
        }
        print("", comparison_table(list(outputs), comparison), sep="\n")
    write_json(study / "exits/results.json", results)


if __name__ == "__main__":
    main()
