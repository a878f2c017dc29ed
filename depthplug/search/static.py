"""A fixed depth in steps whose shapes never change, so that a GPU can replay them as a graph."""

from collections.abc import Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import graphs, native
from depthplug.nn.decoder import Decoder
from depthplug.nn.layers import Source
from depthplug.nn.rows import sent
from depthplug.nn.static_cache import StaticCache
from depthplug.search.classifier import Classifier
from depthplug.search.scorers import FixedDepth

_ALIGNMENT = 16  # Fused attention copies a mask whose rows are no multiple of this.


def bucket(size: int, multiple: int = 1) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12... times `multiple` that holds `size`."""
    units = -(-size // multiple)
    step = 1 << max(units.bit_length() - 2, 0)
    return -(-units // step) * step * multiple


def serves(decoder: Decoder, source: Source) -> bool:
    """Graphs hold the addresses of weights, so they need a model that is packed."""
    plain = decoder.replay is not None and not decoder.config.is_recurrent
    return plain and graphs.is_gpu(source.states) and not native.is_off()


class StaticDepth(FixedDepth):
    """Sizes are rounded up to buckets, so that few graphs serve all batches.

    Attributes:
        rows: the sentence in each row. Those beyond the batch repeat its first.
    """

    _cache: StaticCache

    def __init__(self, classifier: Classifier, source: Source, depth: int, beam: int) -> None:
        (sentences, time, _), decoder = source.states.shape, classifier.decoder
        self.rows = [*range(sentences), *[0] * (bucket(sentences) - sentences)]
        source, length = source.select(sent(self.rows, decoder.device)), bucket(time, _ALIGNMENT)
        states = F.pad(source.states, (0, 0, 0, length - time))
        source = Source(states, F.pad(source.mask, (0, length - time), value=-torch.inf))
        super().__init__(classifier, source, depth, beam)
        layers = decoder.route[:depth]
        pairs = {x.index: x.encoder_attn.source_pairs(states, None).contiguous() for x in layers}
        self._cache = StaticCache(pairs, beam, 2 * length)

    def needs_graph(self, step: int) -> bool:
        """Whether this step, from 0, is the first on its tensors."""
        if step == self._cache.steps:
            self._cache.grow()
            return True
        return step == 0

    def replayed(self, step: graphs.Step, key: Hashable, others: Sequence[Tensor]) -> graphs.Step:
        """As `Graphs.run`, for a step of this scorer that changes some `others` too."""
        decoder = self._classifier.decoder
        key = key, decoder.pair, *decoder.route[: self._depth]
        tensors = [self._source.mask, *self._cache.tensors, *others]
        return decoder.replay.graphs.run(key, tensors, step)
