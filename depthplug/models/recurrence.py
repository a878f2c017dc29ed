"""The model options of recurrent depth, and how they depend on each other."""

from collections.abc import Mapping
from typing import Any

from depthplug.errors import DepthplugError, check_at_least, check_choice, flag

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
    kind, thoughts = options["recurrence"], options["thought_tokens"]
    check_choice("recurrence", kind, ["lrt", "ponder", "none"])
    for key, least in ("thought_tokens", 0), ("loops", 1), ("refinement_passes", 1):
        check_at_least(key, options[key], least)
    if thoughts and kind == "none":
        raise DepthplugError(f"--thought-tokens {thoughts} needs --recurrence lrt or ponder")
    if not thoughts and kind == "ponder":
        raise DepthplugError("--recurrence ponder needs --thought-tokens 1 or more")
    if options["loops"] > 1 and kind != "none":
        raise DepthplugError(
            f"--loops {options['loops']} cannot be combined with --recurrence {kind}"
        )
    for key in "no_cross_token_recurrence", "no_kv_feedback":
        if options[key] and kind != "lrt":
            raise DepthplugError(f"{flag(key)} needs --recurrence lrt")
    for key in "no_cross_token_recurrence", "sample_thought_tokens":
        if options[key] and not thoughts:
            raise DepthplugError(f"{flag(key)} needs --thought-tokens 1 or more")
    if (passes := options["refinement_passes"]) < thoughts:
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
