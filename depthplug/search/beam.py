"""The one beam search. Greedy search is beam 1."""

from collections.abc import Callable, Sequence
from dataclasses import fields

from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.kernels import graphs
from depthplug.nn.rows import sent
from depthplug.search.beams import Beams, Symbols
from depthplug.search.hypotheses import Hypothesis, read_log
from depthplug.search.options import SearchOptions
from depthplug.search.scorers import Scorer
from depthplug.search.static import StaticDepth, bucket

STEPS_PER_WAIT = 4
"""So many are queued on a GPU before the search asks which sentences are done."""
_DONE_SHARE = 8  # Moving the cache costs more than a few idle rows, so one in so many must be done.


class BeamSearch:
    """Of one batch. Its scores, length penalty and stopping are fairseq's."""

    def __init__(
        self,
        scorer: Scorer,
        start: Tensor,
        symbols: Symbols,
        options: SearchOptions,
        limits: Sequence[int],
        prefixes: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """
        Args:
            start: (sentences,), the decoder's first inputs.
            limits: for each sentence, the most tokens before the end-of-sentence token.
            prefixes: for each sentence, the tokens that its output must start with.
        """
        if options.min_len > min(limits):
            raise DepthplugError(
                f"--min-len {options.min_len} is above the length limit of {min(limits)} "
                "that --max-len-a and --max-len-b give"
            )
        self._scorer, self._symbols, self._options = scorer, symbols, options
        self._prefixes = prefixes = prefixes or [()] * len(limits)
        self._steps = steps = max(limits) + 1
        self._static = scorer if isinstance(scorer, StaticDepth) else None
        if self._static is not None:
            rows, steps = self._static.rows, bucket(steps, 64)
            start = start[sent(rows, start.device)]
            limits, prefixes = [limits[one] for one in rows], [prefixes[one] for one in rows]
        self._beams = Beams(start, symbols, options, limits, prefixes, steps)
        self._open = list(range(len(limits)))  # the sentence in each row
        self._taken = [0] * len(limits)  # each sentence's steps

    def step(self, first: bool = False) -> int | None:
        """Returns what `Beams.advance` does. Before the `first`, each beam has one hypothesis.

        The logits end with this call, so the next step reuses their memory. With two alive, the
        allocator often returns them to the system, and fresh pages cost as much as the classifier.
        """
        scorer, beams, options = self._scorer, self._beams, self._options
        tokens = beams.tokens[:, :1].contiguous() if first else beams.tokens
        done = beams.advance(scorer.step(tokens, options.temperature), scorer.exits)
        if options.beam > 1:
            scorer.reorder(None, beams.parents)
        return done

    def run(self) -> list[list[Hypothesis]]:
        """Each sentence's outputs, best first."""
        static, beams, replay = self._static, self._beams, None
        runs_ahead = graphs.is_gpu(beams.tokens) and not self._scorer.waits
        for number in range(self._steps):
            done = None
            if static is None:
                done = self.step(number == 0)
            elif static.needs_graph(number) or replay is None:
                replay = self._replayed(static)
            else:
                replay()
            if done == 0 or (runs_ahead and (number + 1) % STEPS_PER_WAIT):
                continue
            if not self._drop_done(number + 1):
                break
        for sentence in self._open:
            self._taken[sentence] = number + 1
        return self._outputs()

    def _replayed(self, static: StaticDepth) -> Callable[[], object]:
        rules = (getattr(self._options, one.name) for one in fields(SearchOptions))
        return static.replayed(self.step, (self._symbols, *rules), self._beams.tensors)

    def _drop_done(self, steps: int) -> bool:
        """Returns whether any sentence goes on."""
        gaps = [row for row, done in enumerate(self._beams.are_done()) if done]
        if len(gaps) == len(self._open):
            return False
        share = len(self._open) if self._scorer.waits else _DONE_SHARE
        if self._static is None and len(gaps) * share >= len(self._open):
            for row in gaps:
                self._taken[self._open[row]] = steps
            rows = _fill_gaps(len(self._open), gaps)
            self._open = [self._open[row] for row in rows]
            kept = sent(rows, self._beams.tokens.device)
            self._beams.select(kept)
            self._scorer.reorder(kept, None)
        return True

    def _outputs(self) -> list[list[Hypothesis]]:
        log = self._beams.log[: len(self._prefixes), : max(self._taken)].cpu()
        found = [
            read_log(own[:steps].tolist(), self._symbols.eos, self._options, len(prefix))
            for own, steps, prefix in zip(log, self._taken, self._prefixes, strict=False)
        ]
        if not all(found):
            raise DepthplugError(
                "the search found no output with a finite score: the model gives NaN "
                "(try --precision fp32), or the search options forbid every token"
            )
        return found


def _fill_gaps(count: int, gaps: list[int]) -> list[int]:
    """Rows 0..count-1 without the ascending `gaps`, in an order that moves the fewest."""
    rows = list(range(count))
    for gap in reversed(gaps):
        rows[gap] = rows[-1]
        rows.pop()
    return rows
