"""Drawing each token from the model's distribution, by random numbers that are a sentence's own."""

from torch import Tensor

from depthplug.search.options import SearchOptions

_MASK = 2**32 - 1


def uniform(seeds: Tensor, positions: Tensor) -> Tensor:
    """Within (0, 1), as a hash of both. So no draw depends on the batch or on the device."""
    word = seeds
    for part in positions, seeds >> 32:
        word = (word ^ part) & _MASK
        for _ in range(2):
            word = ((word ^ word >> 16) * 0x45D9F3B) & _MASK
    return ((word >> 9).float() + 0.5) / 2**23


def drawn(scores: Tensor, numbers: Tensor, options: SearchOptions) -> Tensor:
    """A column of (sentences, columns) logits, for each of (sentences, 1) `uniform` numbers."""
    chances, order = scores.softmax(dim=1), None
    if options.sampling_topk is not None:
        chances, order = chances.topk(min(options.sampling_topk, chances.size(1)))
    elif options.sampling_topp is not None:
        chances, order = chances.sort(descending=True, stable=True)
    if options.sampling_topp is not None:  # The token that reaches this share is the last.
        chances = chances * (chances.cumsum(dim=1) - chances < options.sampling_topp)
    sums = chances.cumsum(dim=1)
    places = (sums < numbers * sums[:, -1:]).sum(dim=1, keepdim=True)
    return places if order is None else order.gather(1, places)
