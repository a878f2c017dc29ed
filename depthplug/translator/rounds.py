"""Running the searches that many lines ask for, in rounds of shared batches.

A line's work is a generator, which yields requests and is sent their outputs. So it can look at an
output and ask again, and still never holds up a batch.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

from depthplug.search.batch import TOKENS_PER_LINE
from depthplug.search.hypotheses import Hypothesis

ResultT = TypeVar("ResultT")


class Request(NamedTuple):
    """A source's indices. A search that is `wide` has no shortlist, and a `known` one no <unk>."""

    tokens: list[int]
    wide: bool = False
    known: bool = False
    seed: int = 0


Outputs = list[list[Hypothesis]]
Work = Generator[list[Request], Outputs, ResultT]


def together(works: Iterable[Work[ResultT]]) -> Work[list[ResultT]]:
    """Their results, with the requests of each round as one list."""
    running = dict(enumerate(works))
    results: dict[int, ResultT] = {}
    answers: dict[int, Outputs] = {}
    while True:
        asked = {}
        for place, work in running.items():
            try:
                asked[place] = work.send(answers[place]) if place in answers else next(work)
            except StopIteration as stop:
                results[place] = stop.value
        if not (running := {place: running[place] for place in asked}):
            return [results[place] for place in range(len(results))]
        outputs = iter((yield [one for requests in asked.values() for one in requests]))
        answers = {place: [next(outputs) for _ in requests] for place, requests in asked.items()}


def finish(work: Work[ResultT], search: Callable[[list[Request]], Outputs]) -> ResultT:
    """Do the `work`. The requests that `search` gets at once are all of one kind."""
    try:
        requests = next(work)
        while True:
            kinds: dict[tuple[bool, bool], list[int]] = defaultdict(list)
            for place, one in enumerate(requests):
                kinds[one.wide, one.known].append(place)
            outputs: dict[int, list[Hypothesis]] = {}
            for places in kinds.values():
                outputs.update(zip(places, search([requests[one] for one in places]), strict=True))
            requests = work.send([outputs[place] for place in range(len(requests))])
    except StopIteration as stop:
        result: ResultT = stop.value
        return result


def batches(lengths: list[int], size: int) -> Iterator[list[int]]:
    """Places in `lengths`, grouped so that a batch has little padding."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        too_many_tokens = (len(batch) + 1) * lengths[place] > size * TOKENS_PER_LINE
        if batch and (len(batch) == size or too_many_tokens):
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
