"""The ways in which `depthplug translate` prints a translation."""

import json
import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from depthplug.translator.translation import Translation

_GREEN_TO_RED = 34, 70, 142, 178, 208, 196  # of a terminal's 256 colours
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def as_text(translation: "Translation") -> str:
    return translation.text


def as_nbest(number: int, translation: "Translation") -> str:
    """A line for each entry: the input line's index from 0, the score and the text, with tabs."""
    return "\n".join(f"{number - 1}\t{score:.4f}\t{text}" for text, score in translation.nbest)


def as_json(translation: "Translation") -> str:
    record = {
        "text": translation.text,
        "score": round(translation.score, 4),
        "symbols": translation.symbols,
        "exits": translation.exits,
        "probabilities": [round(math.exp(one), 4) for one in translation.log_probs],
        "encoder_depths": translation.encoder_depths,
        "flops": translation.flops,
        "reached_limit": translation.reached_limit,
        "repairs": [one._asdict() for one in translation.repairs],
    }
    if translation.nbest:
        record["nbest"] = [{"text": x.text, "score": round(x.score, 4)} for x in translation.nbest]
    return json.dumps(record, ensure_ascii=False)


def with_exits(translation: "Translation") -> str:
    pairs = zip(translation.symbols, translation.exits, strict=True)
    return " ".join(f"{symbol}|{depth}" for symbol, depth in pairs)


def in_colour(translation: "Translation", layers: int) -> str:
    """Each token from green to red by its exit, which also stands below it."""

    def paint(symbol: str, depth: int) -> str:
        colour = _GREEN_TO_RED[(depth - 1) * (len(_GREEN_TO_RED) - 1) // max(layers - 1, 1)]
        return f"\x1b[38;5;{colour}m{symbol}{str(depth).translate(_SUBSCRIPTS)}\x1b[0m"

    return " ".join(map(paint, translation.symbols, translation.exits))
