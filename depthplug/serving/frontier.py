"""The settings that are worth serving, from a model's measured grid."""

from pathlib import Path
from typing import NamedTuple

from depthplug.base.records import stored_record
from depthplug.evaluation.decoding import FORMAT_VERSION
from depthplug.evaluation.selection import fixed_rows, metric_of

_LEAST_GAIN = 1.15  # in speed. Settings that are nearer would only split the batches.


class Setting(NamedTuple):
    """Its fields are options of `translate`. Thoughts are None unless the model lets one choose."""

    encoder_depth: int
    decoder_depth: int
    beam: int
    decode_thoughts: int | None = None

    def __str__(self) -> str:
        thoughts = "" if self.decode_thoughts is None else f"t{self.decode_thoughts}"
        return f"{self.encoder_depth}+{self.decoder_depth}{thoughts}b{self.beam}"


class Rung(NamedTuple):
    """A setting, with its time over that of the best one."""

    setting: Setting
    cost: float


def read_frontier(path: Path) -> list[Rung]:
    """From the best score to the fastest."""
    with stored_record(
        path, FORMAT_VERSION, "--frontier", "the grid.json of `depthplug grid`"
    ) as grid:
        rows = sorted(fixed_rows(grid), key=lambda one: (-one[metric_of(grid)], -one["speedup"]))
        rungs: list[Rung] = []
        for row in rows:
            cost = rows[0]["speedup"] / row["speedup"]
            if not rungs or cost * _LEAST_GAIN <= rungs[-1].cost:
                beam = row.get("beam", grid["settings"]["beam"])
                depths = row["encoder_depth"], row["decoder_depth"]
                rungs.append(Rung(Setting(*depths, beam, row.get("decode_thoughts")), cost))
        return rungs
