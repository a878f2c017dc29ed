"""The weights in a loss: of each (encoder depth, decoder depth) cell, or of each exit."""

import math
import re

from depthplug.base.errors import DepthplugError

CellWeights = list[list[float]]
"""`weights[n - 1][m - 1]` belongs to cell (n, m). They are not negative, and sum to 1."""

FOCUSED = "focused"
_RULE = re.compile(r"(\*|\d+)\+(\*|\d+)=(.+)")
_OTHERS = 0.05  # of a stack's weight


def _stack_weights(layers: int, favoured: dict[int, float]) -> list[float]:
    others = layers - len(favoured)
    scale = (1 - _OTHERS * bool(others)) / sum(favoured.values())
    return [
        favoured[x] * scale if x in favoured else _OTHERS / others for x in range(1, layers + 1)
    ]


def _focused(encoder_layers: int, decoder_layers: int) -> CellWeights:
    """Nearly all on the whole encoder, with a third of the decoder and with all of it.

    The shallow exit has the larger share, as the layers above it learn from the top one alone. An
    exit between two that are trained needs little weight, but the first has none below it. The
    weights are a product, since the sampled loss draws the two depths independently.
    """
    rows = _stack_weights(encoder_layers, {encoder_layers: 1})
    third = math.ceil(decoder_layers / 3)
    columns = _stack_weights(decoder_layers, {1: 1, third: 6, decoder_layers: 4})
    return [[row * column for column in columns] for row in rows]


def parse_cell_weights(rules: str | None, encoder_layers: int, decoder_layers: int) -> CellWeights:
    """Read `FOCUSED`, or rules such as `*+*=0,6+*=1,6+6=5`.

    Every cell starts at 1. Each rule `N+M=WEIGHT` then sets a cell, or with `*` a whole row or
    column, and a later rule wins.
    """
    if rules == FOCUSED:
        return _focused(encoder_layers, decoder_layers)

    def refuse(reason: str) -> DepthplugError:
        return DepthplugError(f"--nxm-weights {rules}: {reason}")

    def depths(text: str, layers: int, stack: str) -> range:
        if text == "*":
            return range(layers)
        if not 1 <= int(text) <= layers:
            raise refuse(f"{stack} depth {text} is not in 1 to {layers}")
        return range(int(text) - 1, int(text))

    weights = [[1.0] * decoder_layers for _ in range(encoder_layers)]
    for rule in rules.replace(" ", "").split(",") if rules else []:
        match = _RULE.fullmatch(rule)
        if match is None:
            raise refuse(f"'{rule}' is not of the form N+M=WEIGHT, such as 6+2=3 or *+1=0")
        try:
            weight = float(match[3])
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise refuse(f"the weight '{match[3]}' must be a number, 0 or more")
        for n in depths(match[1], encoder_layers, "encoder"):
            for m in depths(match[2], decoder_layers, "decoder"):
                weights[n][m] = weight
    total = sum(map(sum, weights))
    if total == 0:
        raise refuse("at least one cell needs a weight above 0")
    return [[weight / total for weight in row] for row in weights]


def parse_exit_weights(rule: str | None, exits: int) -> list[float]:
    """Read `1,1,2`, or `n` or `n^-0.5` for a power of the depth. The result sums to 1."""
    text = (rule or "n^0").replace(" ", "")
    try:
        if text == "n" or text.startswith("n^"):
            power = 1.0 if text == "n" else float(text[2:])
            weights = [float(depth) ** power for depth in range(1, exits + 1)]
        else:
            weights = [float(part) for part in text.split(",")]
    except (ValueError, OverflowError):
        weights = []
    total = sum(weights)
    if len(weights) != exits or min(weights) < 0 or not 0 < total < math.inf:
        raise DepthplugError(
            f"--exit-weights {rule}: must be {exits} numbers, 0 or more and not all 0, "
            "or a power of the depth such as n^-0.5"
        )
    return [weight / total for weight in weights]
