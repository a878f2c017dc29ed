"""Which generator serves a set of fairseq's generation flags."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from fairseq.data import Dictionary
from fairseq.sequence_scorer import SequenceScorer

from depthplug.base.errors import DepthplugError, flag
from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.nn.model import TranslationModel
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan

_REFUSED = {
    "print_alignment": "its attention kernels return no weights",
    "replace_unk": "its attention kernels return no weights",
    "retain_dropout": "dropout is off when it decodes",
    "retain_iter_history": "it does not decode in iterations",
}


class ReferenceScorer(SequenceScorer):
    """--score-reference on the models that it was built with, which are views at a depth."""

    def __init__(self, models: Sequence[TranslationModel], dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.models = models

    def generate(self, models: object, sample: dict[str, Any], **kwargs: Any) -> Any:
        return super().generate(self.models, sample, **kwargs)


def own_generator(
    plans: Sequence[Plan], args: Any
) -> DepthSequenceGenerator | ReferenceScorer | None:
    """Our generator for the flags `args`, or None if they need one of fairseq's searches."""
    for name, reason in _REFUSED.items():
        if getattr(args, name, None):
            raise DepthplugError(f"{flag(name)} is not supported by depth_transformer: {reason}")
    if getattr(args, "score_reference", False):
        views = [plan.model for plan in plans]
        return ReferenceScorer(views, views[0].decoder.dictionary)

    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(args, name, None)) is not None}

    # Under its commands, fairseq's own search samples.
    rules = (one.name for one in fields(SearchOptions) if not one.name.startswith("sampling"))
    options = SearchOptions(**given(*rules))
    options.check_nbest(getattr(args, "nbest", 1))
    switches = given("sampling", "constraints", "match_source_len", "prefix_allowed_tokens_fn")
    sizes = given("diverse_beam_groups", "sampling_topk", "sampling_topp")
    if (
        any(switches.values())
        or any(size > 0 for size in sizes.values())
        or getattr(args, "diversity_rate", -1) > -1
    ):
        return None
    for plan in plans:
        if plan.draft is not None:
            plan.draft.check_beam(options.beam)
    return DepthSequenceGenerator(plans, options, **given("max_len_a", "max_len_b"))
