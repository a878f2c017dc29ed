"""The one beam search, over a running batch. Greedy search is beam 1."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from depthplug.base.errors import DepthplugError
from depthplug.kernels import graphs, native
from depthplug.nn.cache import ALIGNMENT, Places, bucket
from depthplug.nn.rows import to_device
from depthplug.search.beams import Beams, Symbols
from depthplug.search.classifier import Columns
from depthplug.search.hypotheses import Hypothesis, read_log
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.scorers import mean_scores

STEPS_PER_WAIT = 4
"""So many are queued on a GPU before the search asks which sentences are done."""


def checked(outputs: list[Hypothesis]) -> list[Hypothesis]:
    """One sentence's, of which there may be none."""
    if not outputs:
        raise DepthplugError(
            "the search found no output with a finite score: the model gives NaN "
            "(try --precision fp32), or the search options forbid every token"
        )
    return outputs


class _Sentence(NamedTuple):
    number: int
    began: int  # the search's steps before its first
    forced: int  # the length of its prefix
    encoder_depth: int


class BeamSearch:
    """Sentences are admitted to free rows, all rows step, and those that are done are collected.

    Its scores, length penalty and stopping are fairseq's, for the mean of the `plans`.
    """

    @torch.inference_mode()
    def __init__(
        self, plans: Sequence[Plan], options: SearchOptions, rows: int, start: int | None = None
    ) -> None:
        """For so many `rows` of sentences at once. `start` replaces the start symbol."""
        decoder, shortlist = plans[0].model.decoder, plans[0].shortlist
        dictionary, self._device = decoder.dictionary, decoder.device
        self._symbols = Symbols(dictionary.pad(), dictionary.eos(), dictionary.unk())
        self._plans, self._options = plans, options
        self._start = self._symbols.eos if start is None else start
        self._runs_ahead = graphs.is_gpu(decoder.version) and not any(x.waits for x in plans)
        # A graph holds the addresses of weights, so it needs models that are packed.
        self._graphs: graphs.Graphs | None = None
        self._lease: graphs.Lease | None = None
        is_packed = all(one.model.decoder.graphs for one in plans) and not native.is_off()
        is_captured = graphs.is_gpu(decoder.version) and all(one.signature for one in plans)
        if is_captured and is_packed and isinstance(decoder.graphs, graphs.Graphs):
            self._graphs, rows = decoder.graphs, bucket(rows)
        self._columns = None
        if shortlist is not None:
            self._columns = Columns(shortlist, rows, decoder, narrow=not self._graphs)
        self._scorers = [one.scorer(rows, options.beam, self._columns) for one in plans]
        self._beams = Beams(rows, self._symbols, options, self._device)
        self._free = list(range(rows))
        self._running: dict[int, _Sentence] = {}  # by row, in the order of their admission
        self._places: Places | None = None  # until any sentence comes or goes
        self._admitted = self._steps = 0
        self._may_be_done = False

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def free(self) -> int:
        """How many sentences it can admit now."""
        return len(self._free) if not self._running or self.refills else 0

    @property
    def refills(self) -> bool:
        """Whether it admits sentences while others run."""
        return all(one.refills for one in self._scorers)

    @torch.inference_mode()
    def admit(
        self,
        src_tokens: Tensor,
        limits: Sequence[int],
        prefixes: Sequence[Sequence[int]] | None = None,
        seeds: Sequence[int] = (),
    ) -> range:
        """Take in (sentences, time) tokens, and return the numbers that `collect` will give them.

        Args:
            limits: for each sentence, the most tokens before the end-of-sentence token.
            prefixes: for each sentence, the tokens that its output must start with.
            seeds: for each sentence, what its draws follow if they are sampled.
        """
        (count, time), prefixes = src_tokens.shape, prefixes or [()] * len(limits)
        if not 0 < count <= self.free:
            raise ValueError(f"{count} sentences do not fit into {self.free} free rows")
        self._options.check_limit(min(limits))
        with self._fused_attention():
            encoded = [one.encode(src_tokens) for one in self._plans]
        rows, self._free = self._free[:count], self._free[count:]
        if self._columns is not None:
            self._columns.admit(rows, src_tokens, [[self._start, *one] for one in prefixes])
        for scorer, (source, _, rule) in zip(self._scorers, encoded, strict=True):
            scorer.admit(rows, source, rule)
        self.reserve(min(time * 3 // 2 + 8, max(limits) + 1))
        self._beams.admit(rows, self._start, limits, prefixes, seeds)
        numbers = range(self._admitted, self._admitted + count)
        for row, number, prefix, depth in zip(rows, numbers, prefixes, encoded[0][1], strict=True):
            self._running[row] = _Sentence(number, self._steps, len(prefix), depth)
        self._admitted, self._places = numbers.stop, None
        return numbers

    @torch.inference_mode()
    def step(self) -> None:
        """Extend every running sentence by one token."""
        self._steps += 1
        longest = self._steps - next(iter(self._running.values())).began
        if longest > self._beams.room:
            self.reserve(longest)
        places = self._places = self._places or self._new_places()
        with self._fused_attention():
            if self._lease is None:
                places.longest = longest
                done = self._advance(places if places.rows is None else self._among(places))
            else:
                places.longest, done = bucket(longest, ALIGNMENT), None
                for scorer in self._scorers:
                    scorer.prepare(self._beams.tokens, list(self._running), self._lease)
                self._lease.run(places.longest, self._advance_all)
        is_due = not (self._runs_ahead and self._steps % STEPS_PER_WAIT)
        self._may_be_done = is_due if done is None else done > 0

    def collect(self) -> dict[int, list[Hypothesis]]:
        """By number, the outputs of the sentences that are done, best first. See `checked`."""
        if not self._may_be_done:
            return {}
        self._may_be_done, are_done = False, self._beams.are_done()
        if not (rows := [row for row in self._running if are_done[row]]):
            return {}
        found = dict(map(self._outputs, rows, self._beams.logs(rows)))
        self._release(rows)
        return found

    @torch.inference_mode()
    def drop(self, numbers: Collection[int]) -> None:
        """Give up these sentences, which frees their rows."""
        if rows := [row for row, one in self._running.items() if one.number in numbers]:
            self._beams.close(rows)
            self._release(rows)

    def _release(self, rows: list[int]) -> None:
        kept = [place for place, row in enumerate(self._running) if row not in rows]
        for scorer in self._scorers:
            scorer.keep(kept)
        for row in rows:
            del self._running[row]
        self._free, self._places = sorted([*self._free, *rows]), None

    def _outputs(self, row: int, log: list[list[list[float]]]) -> tuple[int, list[Hypothesis]]:
        number, _, forced, depth = self._running[row]
        notes = depth, self._scorers[0].drafts(row)
        return number, read_log(log, self._symbols.eos, self._options, forced, *notes)

    @torch.inference_mode()
    def reserve(self, positions: int, *, sparse: bool = False) -> None:
        """Make room for outputs so long. It does so by itself, but must then copy its cache."""
        self._places = None
        self._beams.reserve(positions)
        for scorer in self._scorers:
            scorer.cache.reserve(self._beams.room + scorer.ahead, sparse=sparse)

    def _new_places(self) -> Places:
        beams, rows, scorers = self._beams, list(self._running), self._scorers
        history, parents = (
            (beams.history, beams.parents) if self._options.beam > 1 else (None, None)
        )
        places = Places(beams.lengths, 0, history=history, parents=parents)
        if self._graphs is None:
            places.are_even = self._running[rows[0]].began == self._running[rows[-1]].began
            if self._free or rows != sorted(rows):
                places.rows = to_device(rows, self._device)
            return places
        rules = (getattr(self._options, one.name) for one in fields(SearchOptions))
        keys, owned = zip(*(one.for_graph() for one in scorers), strict=True)
        tensors = [*beams.tensors, *(one for some in owned for one in some)]
        tensors += [] if self._columns is None else self._columns.tensors
        key: tuple[object, ...] = self._symbols, *rules, *keys, *(x.signature for x in self._plans)
        self._lease = self._graphs.lease(key, tensors, self._lease)
        places.are_static = True
        return places

    def _among(self, places: Places) -> Places:
        return replace(places, positions=places.running(self._beams.lengths))

    def _advance_all(self) -> None:
        assert self._places is not None
        self._advance(self._places)

    def _advance(self, places: Places) -> int | None:
        """Returns what `Beams.advance` does.

        The logits end with this call, so the next step reuses their memory. With two alive, the
        allocator often returns them to the system, and fresh pages cost as much as the classifier.
        """
        tokens, temperature = places.running(self._beams.tokens), self._options.temperature
        if places.longest == 1 and places.history is not None:  # Each beam has one hypothesis.
            tokens = tokens[:, :1]
        logits = mean_scores([one.step(tokens, places) for one in self._scorers], temperature)
        types = None if self._columns is None else self._columns.types
        return self._beams.advance(logits, self._scorers[0].exits, places.rows, types)

    def _fused_attention(self) -> AbstractContextManager[object]:
        """Without cuDNN's, which PyTorch prefers on recent GPUs, but which plans for each shape."""
        if self._device.type != "cuda":
            return nullcontext()
        return sdpa_kernel(
            [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        )
