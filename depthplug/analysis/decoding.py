"""Decoding one text under several policies, timed side by side."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from operator import itemgetter
from typing import Any

from tqdm import tqdm

from depthplug.analysis.machine import describe_machine
from depthplug.search.flops import Tally
from depthplug.search.options import DecodeOptions
from depthplug.search.policy import Policy
from depthplug.translator import Translation, Translator

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TURNS = 8


@dataclass(frozen=True)
class Decoding:
    """One policy's translations of the text, and how long they took."""

    translations: list[Translation]
    seconds: float

    @property
    def lines(self) -> list[str]:
        return [one.text for one in self.translations]

    @property
    def at_length_limit(self) -> int:
        return sum(one.reached_limit for one in self.translations)

    def costs(self, baseline: "Decoding") -> dict[str, Any]:
        """For a report. The speed-up holds only for a `baseline` that was timed beside this."""
        tally = tally_of(self.translations)
        return {
            "average_exit": tally.average_exit,
            "flops_per_token": tally.flops_per_token,
            "seconds": self.seconds,
            "tokens_per_second": tally.tokens / self.seconds,
            "speedup": baseline.seconds / self.seconds,
            "at_length_limit": self.at_length_limit,
        }


def tally_of(translations: Sequence[Translation]) -> Tally:
    tally = Tally()
    for one in translations:
        tally.add(one.exits, one.flops, one.drafts)
    return tally


def decode_in_turns(
    translator: Translator,
    policies: Sequence[Policy | Sequence[Policy]],
    sources: list[str],
    options: dict[str, Any],
) -> list[Decoding]:
    """Time each policy from raw text to raw text, after a batch that warms up the kernels.

    They take turns on parts of the text, so that a slow spell of the machine hits them alike.
    A sequence gives each sentence a policy, and sentences share a batch only if theirs is the same.
    """
    batch_size = DecodeOptions(**options).batch_size
    order = sorted(range(len(sources)), key=lambda place: len(sources[place]))
    size = batch_size * math.ceil(len(order) / batch_size / _TURNS)
    turns = sorted(
        (
            (number / len(parts), index, policy, places)
            for index, parts in enumerate(_parts(one, order, size) for one in policies)
            for number, (policy, places) in enumerate(parts)
        ),
        key=itemgetter(0, 1),
    )
    for policy in {one.exit_policy: one for _, _, one, _ in reversed(turns)}.values():
        translator.translate(sources[:batch_size], warn=False, policy_file=policy, **options)
    results: list[dict[int, Translation]] = [{} for _ in policies]
    seconds = [0.0] * len(policies)
    for _, index, policy, places in tqdm(turns, "decoding", unit=" parts", mininterval=5):
        lines = [sources[place] for place in places]
        found = translator.stream(lines, warn=False, policy_file=policy, **options)
        started = time.perf_counter()
        results[index].update(zip(places, found, strict=True))
        seconds[index] += time.perf_counter() - started
    return [
        Decoding([by_place[place] for place in range(len(sources))], taken)
        for by_place, taken in zip(results, seconds, strict=True)
    ]


def _parts(
    policies: Policy | Sequence[Policy], order: list[int], size: int
) -> list[tuple[Policy, list[int]]]:
    """The places `order` in parts of at most `size`, each with one policy."""
    if isinstance(policies, Policy):
        groups = [(policies, order)]
    else:
        distinct = [one for at, one in enumerate(policies) if policies.index(one) == at]
        groups = [(one, [at for at in order if policies[at] == one]) for one in distinct]
    return [
        (policy, places[start : start + size])
        for policy, places in groups
        for start in range(0, len(places), size)
    ]


def warn_of_limits(translator: Translator, decodings: Sequence[Decoding]) -> None:
    """Name the lines that were too long once, and not for each policy."""
    for number, translation in enumerate(decodings[0].translations, 1):
        translator.warn_of_pieces(number, translation)
    if stopped := sum(decoding.at_length_limit for decoding in decodings):
        logger.warning("%d translations in all reached their length limit", stopped)


def describe_run(translator: Translator, label: str, options: dict[str, Any]) -> dict[str, Any]:
    """The head of a report: how its figures were made."""
    of_policy = {"policy_file", *(one.name for one in fields(Policy))}
    settings = {k: v for k, v in asdict(DecodeOptions(**options)).items() if k not in of_policy}
    weight = translator.model.decoder.embed_tokens.weight
    return {
        "format_version": FORMAT_VERSION,
        "label": label,
        "machine": describe_machine(weight.device),
        "settings": {**settings, "dtype": translator.model.precision},
    }
