"""Decoding one text under several policies, timed side by side."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from depthplug.base.progress import progress
from depthplug.evaluation.machine import describe_machine
from depthplug.nn.model import Model
from depthplug.search.flops import Tally
from depthplug.search.policy import Policy
from depthplug.translator.api import Translator
from depthplug.translator.call import warn_of_pieces
from depthplug.translator.translation import Translation

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TURNS = 8
LATENCIES: dict[str, Callable[[Any], float]] = {
    "latency": lambda milliseconds: float(np.median(milliseconds)),
    "p95_latency": lambda milliseconds: float(np.percentile(milliseconds, 95)),
}


@dataclass(frozen=True)
class Decoding:
    """One policy's translations of the text, and how long they took.

    Attributes:
        parts: the seconds of each of its turns.
        latencies: the milliseconds of some sentences, each translated alone.
    """

    translations: list[Translation]
    parts: Sequence[float]
    latencies: Sequence[float] = ()

    @property
    def seconds(self) -> float:
        return sum(self.parts)

    @property
    def lines(self) -> list[str]:
        return [one.text for one in self.translations]

    @property
    def at_length_limit(self) -> int:
        return sum(one.reached_limit for one in self.translations)

    def interval(self, baseline: "Decoding") -> float | None:
        """Half the width of a 95% interval of its seconds, if those of the `baseline` are given.

        It is from a paired bootstrap over their turns, as the machine's drift hits both alike.
        """
        if self is baseline or not 2 < len(self.parts) == len(baseline.parts):
            return None
        draws = np.random.default_rng(1).integers(len(self.parts), size=(1000, len(self.parts)))
        own, other = (np.array(one.parts)[draws].sum(axis=1) for one in (self, baseline))
        return float(np.ptp(np.percentile(own / other, [2.5, 97.5])) * baseline.seconds / 2)

    def costs(self, baseline: "Decoding") -> dict[str, Any]:
        """For a report. The speed-up holds only for a `baseline` that was timed beside this."""
        tally = tally_of(self.translations)
        return {
            "average_exit": tally.average_exit,
            "flops_per_token": tally.flops_per_token,
            "seconds": self.seconds,
            "seconds_interval": self.interval(baseline),
            "tokens_per_second": tally.tokens / self.seconds,
            "speedup": baseline.seconds / self.seconds,
            "at_length_limit": self.at_length_limit,
            **{name: one(self.latencies) for name, one in LATENCIES.items() if self.latencies},
        }


def tally_of(translations: Sequence[Translation]) -> Tally:
    tally = Tally()
    for one in translations:
        tally.add(one.exits, one.flops, one.drafts)
    return tally


class Way(NamedTuple):
    """A model, and all options of its `translate`. A test set gets its bare output."""

    translator: Translator
    options: dict[str, Any]

    @classmethod
    def under(cls, translator: Translator, options: dict[str, Any], policy: Policy) -> "Way":
        return cls(translator, {**options, "policy_file": policy})

    def stream(self, lines: list[str]) -> Iterator[Translation]:
        return self.translator.stream(lines, warn=False, **self.options | {"bare": True})


def decode_in_turns(
    translator: Translator,
    policies: Sequence[Policy | Sequence[Policy]],
    sources: list[str],
    options: dict[str, Any],
) -> list[Decoding]:
    """`take_turns` for policies, after a batch of each kind that warms up the kernels.

    A sequence gives each sentence a policy.
    """
    batch_size = translator.options(**options).batch_size
    lists = [[one] * len(sources) if isinstance(one, Policy) else one for one in policies]

    way = partial(Way.under, translator, options)
    kinds = {(x.exit_policy, x.precision): x for each in reversed(lists) for x in each}
    for policy in kinds.values():
        list(way(policy).stream(sources[:batch_size]))
    return take_turns([list(map(way, each)) for each in lists], sources, batch_size)


def compare_ways(ways: Sequence[Way], sources: list[str], batch_size: int) -> list[Decoding]:
    """`take_turns` for ways that each translate the whole text, after a batch that warms up."""
    for way in ways:
        list(way.stream(sources[:batch_size]))
    return take_turns([[way] * len(sources) for way in ways], sources, batch_size)


def take_turns(
    systems: Sequence[Sequence[Way]], sources: list[str], batch_size: int
) -> list[Decoding]:
    """Time each system, which is a way for each sentence, from raw text to raw text.

    They take turns on parts of the text, so that a slow spell of the machine hits them alike.
    Every other turn goes backwards, or the first system alone would pay for all fresh memory.
    Sentences share a batch only if their way is the same.
    """
    order = sorted(range(len(sources)), key=lambda place: len(sources[place]))
    size = batch_size * math.ceil(len(order) / batch_size / _TURNS)
    turns = sorted(
        (
            (number / len(parts), -index if number % 2 else index, index, way, places)
            for index, parts in enumerate(_parts(one, order, size) for one in systems)
            for number, (way, places) in enumerate(parts)
        ),
        key=itemgetter(0, 1),
    )
    results: list[dict[int, Translation]] = [{} for _ in systems]
    seconds: list[list[float]] = [[] for _ in systems]
    for _, _, index, way, places in progress(turns, "decoding", "parts"):
        list(way.stream([sources[order[0]]]))  # A depth's first use records its program.
        found = way.stream([sources[place] for place in places])
        started = time.perf_counter()
        results[index].update(zip(places, found, strict=True))
        seconds[index].append(time.perf_counter() - started)
    return [
        Decoding([by_place[place] for place in range(len(sources))], taken)
        for by_place, taken in zip(results, seconds, strict=True)
    ]


def time_alone(ways: Sequence[Way], sources: list[str], count: int) -> list[list[float]]:
    """For each way, the milliseconds of a call for each of `count` sentences of all lengths."""
    texts = sorted(filter(str.strip, sources), key=len)
    count = min(count, len(texts))
    sample = [texts[(2 * place + 1) * len(texts) // (2 * count)] for place in range(count)]
    turns = [(first, index) for first in range(min(_TURNS, count)) for index in range(len(ways))]
    found: list[list[float]] = [[] for _ in ways]
    for first, index in progress(turns, "timing single sentences", "parts"):
        list(ways[index].stream(sample[:1]))  # It brings this way's weights into the caches.
        for line in sample[first::_TURNS]:
            started = time.perf_counter()
            list(ways[index].stream([line]))
            found[index].append(1000 * (time.perf_counter() - started))
    return found


def with_latencies(
    decodings: Sequence[Decoding], ways: Sequence[Way], sources: list[str], count: int
) -> list[Decoding]:
    found = zip(decodings, time_alone(ways, sources, count), strict=True)
    return [replace(one, latencies=latencies) for one, latencies in found]


def _parts(ways: Sequence[Way], order: list[int], size: int) -> list[tuple[Way, list[int]]]:
    """The places `order` in parts of at most `size`, each with one way."""
    distinct = [one for at, one in enumerate(ways) if ways.index(one) == at]
    groups = [(one, [at for at in order if ways[at] == one]) for one in distinct]
    return [
        (way, places[start : start + size])
        for way, places in groups
        for start in range(0, len(places), size)
    ]


def warn_of_limits(translator: Translator, decodings: Sequence[Decoding]) -> None:
    """Name the lines that were too long once, and not for each policy."""
    for number, translation in enumerate(decodings[0].translations, 1):
        warn_of_pieces(number, translation, translator.codec.limit)
    if stopped := sum(decoding.at_length_limit for decoding in decodings):
        logger.warning("%d translations in all reached their length limit", stopped)


def describe_run(translator: Translator, label: str, options: dict[str, Any]) -> dict[str, Any]:
    """The head of a report: how its figures were made."""
    others = {"policy_file", "nbest", "split_sentences", "bare", "glossary"}
    others |= {"sampling", "sampling_topk", "sampling_topp", *(x.name for x in fields(Policy))}
    chosen, kept = asdict(translator.options(**options)), ("beam", "shortlist")
    settings = {key: value for key, value in chosen.items() if key in kept or key not in others}
    settings["shortlist"] = settings["shortlist"] or None
    dtype = translator.model.precision
    return {**report_head(translator.model, label), "settings": {**settings, "dtype": dtype}}


def report_head(model: Model, label: str) -> dict[str, Any]:
    label = label.encode(errors="replace").decode()  # A file's name may be any bytes.
    machine = describe_machine(next(iter(model.stacks.values())).device)
    return {"format_version": FORMAT_VERSION, "label": label, "machine": machine}
