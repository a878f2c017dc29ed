"""Which words of a source each word of its translation comes from, by the model's attention."""

import numpy as np
from torch import Tensor

from depthplug.nn.model import TranslationModel
from depthplug.search.forcing import cross_attention
from depthplug.text.codec import Codec
from depthplug.text.copying.placing import Links, Range
from depthplug.text.offsets import offsets

_SHARPNESS, _SAME_WORD = 4, 0.5


def word_links(
    model: TranslationModel,
    codec: Codec,
    source: str,
    output: str,
    source_units: list[Range],
    output_units: list[Range],
) -> Links:
    """(output units, source units). A row sums to at most 1, and to less for an added word."""
    room = model.decoder.config.max_positions - len(codec.prefix) - 1
    read = codec.source_text.encode(source)[: codec.limit]
    written = codec.target_text.encode(output)[:room]
    inputs = [codec.start, *codec.prefix, *codec.target_indices(written)]
    attention = cross_attention(model, codec.source_indices(read), inputs)
    attention = attention[:, :, len(codec.prefix) :, len(codec.before) :][..., : len(read)]
    of_source = _overlaps(source_units, list(offsets(source, read, codec.source_text.segmenter)))
    of_output = _overlaps(output_units, list(offsets(output, written, codec.target_text.segmenter)))
    words = (
        [text[start:stop].lower() for start, stop in units]
        for text, units in ((output, output_units), (source, source_units))
    )
    same = np.equal.outer(*(np.array(one, dtype=object) for one in words)).astype(np.float32)
    return _sharpened(_shares(of_output, 1) @ _pooled(attention) @ _shares(of_source, 0).T, same)


def _pooled(attention: Tensor) -> Links:
    """(layers, heads, 1 + output tokens, source tokens) to (output tokens, source tokens).

    Some heads find a token's source when they predict it, and some when they read it. The former
    are sharp before the first token, and the latter after the last. Those heads count most that
    look at one token, and not at the source's end.
    """
    heads = attention.flatten(0, 1).numpy()
    peaks = heads.max(axis=2, initial=0) + 1e-6
    first, last = peaks[:, 0] ** 3, peaks[:, -1] ** 3
    trust = np.concatenate([peaks[:, :-1].sum(axis=1), peaks[:, 1:].sum(axis=1)])
    weights = (trust / max(trust.max(), 1e-9)) ** _SHARPNESS
    weights *= np.concatenate([first, last]) / np.tile(first + last, 2)
    pooled: Links = np.tensordot(weights, np.concatenate([heads[:, :-1], heads[:, 1:]]), 1)
    return pooled


def _sharpened(attended: Links, same: Links) -> Links:
    """Equal words belong together, above all in a run, and the words compete for each source."""
    links, around = _shares(attended := attended + 1e-9, 1), np.pad(same, 1)
    runs = same * (around[:-2, :-2] + around[2:, 2:] > 0)
    links = _shares(links + _SAME_WORD * same * (links > 0.02) + runs * (links + 0.05) ** 0.5, 1)
    links = _shares(links / np.maximum(links.sum(axis=0), 0.2), 1)
    sharpened: Links = links * attended / attended.max(axis=0)
    return sharpened


def _overlaps(units: list[Range], tokens: list[Range]) -> Links:
    """(units, tokens), 1 where they share a character."""
    first, second = (np.array(one, dtype=int).reshape(-1, 2) for one in (units, tokens))
    return ((first[:, :1] < second[:, 1]) & (second[:, 0] < first[:, 1:])).astype(np.float32)


def _shares(matrix: Links, axis: int) -> Links:
    shares: Links = matrix / np.maximum(matrix.sum(axis=axis, keepdims=True), 1e-12)
    return shares
