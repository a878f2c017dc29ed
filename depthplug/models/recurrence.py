"""The model options of recurrent depth."""

from collections.abc import Mapping
from typing import Any

from depthplug.base.errors import DepthplugError, check_at_least, check_choice

DEFAULTS = {
    "recurrence": "none",
    "thought_tokens": 0,
    "sample_thought_tokens": False,
    "refinement_passes": 4,
    "no_cross_token_recurrence": False,
    "no_kv_feedback": False,
    "loops": 1,
}


def check(options: Mapping[str, Any]) -> None:
    check_choice("recurrence", options["recurrence"], ["lrt", "ponder", "none"])
    for key, least in ("thought_tokens", 0), ("loops", 1), ("refinement_passes", 1):
        check_at_least(key, options[key], least)
    if (passes := options["refinement_passes"]) < (thoughts := options["thought_tokens"]):
        raise DepthplugError(
            f"--refinement-passes {passes} must be at least --thought-tokens {thoughts}"
        )


def stack_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the decoder's `StackConfig`."""
    return {
        **{key: options[key] for key in ("thought_tokens", "loops", "refinement_passes")},
        "recurrence": None if options["recurrence"] == "none" else options["recurrence"],
        "sampled_thoughts": options["sample_thought_tokens"],
        "cross_token": not options["no_cross_token_recurrence"],
        "kv_feedback": not options["no_kv_feedback"],
    }
