"""From exit states to logits, over all target types or the running sentences' shortlists."""

from collections.abc import Callable, Sequence

import numpy
import torch
from torch import Tensor

from depthplug.nn.decoder import Decoder
from depthplug.nn.masks import additive
from depthplug.nn.projection import Projection
from depthplug.nn.rows import to_device
from depthplug.search.shortlist import Shortlist


class Columns:
    """The union of the rows' lists. Each sentence is scored on its own list alone.

    Attributes:
        types: (columns,), or None for all. The special and the frequent ones come first, so that
            a kernel can keep their weights.
    """

    def __init__(self, shortlist: Shortlist, rows: int, decoder: Decoder, *, narrow: bool) -> None:
        """A graph's shapes never change, so it cannot have `narrow` columns."""
        self._shortlist, self._like, count = shortlist, decoder.version, len(shortlist.frequent)
        self._allowed = numpy.zeros((rows, count), bool) if narrow else None
        self._mask = None if narrow else self._like.new_zeros(rows, 1, count)
        self.types: Tensor | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [] if self._mask is None else [self._mask]

    def admit(self, rows: list[int], src_tokens: Tensor, forced: Sequence[list[int]]) -> None:
        """Each sentence must be able to write its `forced` types too."""
        own, like = self._shortlist.allowed(src_tokens.cpu()).numpy(), self._like
        for allowed, types in zip(own, forced, strict=True):
            allowed[types] = True

        def hiding(allowed: numpy.ndarray) -> Tensor:
            return additive(torch.from_numpy(~allowed[:, None]).to(like.device), like.dtype)

        if self._allowed is None:
            self.tensors[0].index_copy_(0, to_device(rows, like.device), hiding(own))
            return
        self._allowed[rows], always = own, self._shortlist.always.numpy()
        others = self._allowed.any(axis=0) & ~always
        union = numpy.concatenate([numpy.flatnonzero(always), numpy.flatnonzero(others)])
        self.types = torch.from_numpy(union).to(like.device)
        if len(self._allowed) > 1:
            self._mask = hiding(self._allowed.take(union, axis=1))

    def hide(self, logits: Tensor, rows: Tensor | None) -> Tensor:
        if self._mask is not None:
            mask = self._mask if rows is None else self._mask.index_select(0, rows)
            logits.view(len(mask), -1, mask.size(2)).add_(mask)
        return logits


class Classifier:
    """Serves one search. A `rough` one may round its weights."""

    def __init__(self, decoder: Decoder, columns: Columns | None, *, rough: bool = False) -> None:
        self.decoder, self.columns, self._is_rough = decoder, columns, rough
        self._kernels: dict[Projection, tuple[Tensor | None, Callable[[Tensor], Tensor]]] = {}

    @property
    def types(self) -> Tensor | None:
        """Those of its columns, unless they are all in order."""
        return None if self.columns is None else self.columns.types

    def logits(self, states: Tensor, exits: Tensor | int, rows: Tensor | None) -> Tensor:
        """(sentences, hypotheses, width) states to (sentences, hypotheses, types or columns).

        Args:
            exits: (sentences, hypotheses), or that of all.
            rows: the search's row of each sentence, unless they are all in order.
        """
        config = self.decoder.config
        if isinstance(exits, int) or not config.untied_exits:
            logits = self._multiply(states, exits if isinstance(exits, int) else config.layers)
        else:
            depths, order = exits.flatten().sort()
            kinds, counts = (one.tolist() for one in depths.unique_consecutive(return_counts=True))
            parts = states.flatten(0, 1)[order].split(counts)
            logits = torch.cat(list(map(self._multiply, parts, map(int, kinds))))
            logits = logits[order.argsort()].unflatten(0, exits.shape)
        return logits if self.columns is None else self.columns.hide(logits, rows)

    def _multiply(self, states: Tensor, depth: int) -> Tensor:
        projection, types = self.decoder.projection_at(depth), self.types
        if types is None and not self._is_rough:
            return projection(states)
        if (known := self._kernels.get(projection)) is None or known[0] is not types:
            known = self._kernels[projection] = types, projection.part(types, rough=self._is_rough)
        return known[1](states)
