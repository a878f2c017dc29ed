"""Raw text as the batches that a model trains on, a few at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depthplug.nn.masks import padded
from depthplug.nn.model import MASK, LanguageModel, MaskedModel
from depthplug.text.dictionary import Dictionary
from depthplug.text.processor import TextProcessor
from depthplug.text.running import RUNNING, running_samples
from depthplug.text.vocabulary import SPECIAL_TYPES, Vocabulary
from depthplug.translator.api import Translator
from depthplug.translator.rounds import batches

_WINDOW = 512  # samples that are sorted by length together
_BATCH = 24


class Forced(NamedTuple):
    """fairseq's `net_input`, and the (batch, time) target, which is padding where none is asked.

    The `text_bytes` of all batches add up to the `known_bytes` of their targets' lines.
    A translation's batch has the `places` of its rows among the pairs.
    """

    inputs: dict[str, Tensor]
    target: Tensor
    text_bytes: int = 0
    places: Sequence[int] = ()


def known_bytes(line: str, symbols: list[str], text: TextProcessor, dictionary: Dictionary) -> int:
    """A raw line's UTF-8 bytes, with single spaces, and without those of unknown `symbols`."""
    unknown = [one for one in symbols if dictionary.index(one) < SPECIAL_TYPES]
    missing = sum(len(text.decode([one]).encode()) for one in unknown)
    return max(len(" ".join(line.split()).encode()) - missing, 0)


def pair_batch(
    translator: Translator, sources: Sequence[list[int]], targets: Sequence[list[int]]
) -> Forced:
    """Of token indices, with their ends. A language token is read, but not predicted."""
    start, prefix = translator.codec.start, translator.codec.prefix
    previous = translator.pad([[start, *prefix, *one[:-1]] for one in targets], left=False)
    inputs = {"src_tokens": translator.pad(sources), "prev_output_tokens": previous}
    unasked = [translator.model.decoder.pad] * len(prefix)
    return Forced(inputs, translator.pad([[*unasked, *one] for one in targets], left=False))


def translation_batches(translator: Translator, pairs: Iterable[Sequence[str]]) -> Iterator[Forced]:
    """With each source's first translation, and without the pairs that are blank or too long."""
    codec, stream, dictionary = (
        translator.codec,
        enumerate(pairs),
        translator.model.decoder.dictionary,
    )
    limit, text = (
        translator.model.decoder.config.max_positions - len(codec.prefix),
        codec.target_text,
    )
    while window := list(islice(stream, _WINDOW)):
        rows = [
            (translator.source_tokens(a), codec.encode_target(b), b, x) for x, (a, b, *_) in window
        ]
        kept = [(a[0], b, y, x) for a, b, y, x in rows if len(a) == 1 and 1 < len(b) <= limit]
        for places in batches([max(len(a), len(b)) for a, b, _, _ in kept], _BATCH):
            sources, targets, lines, own = zip(*(kept[place] for place in places), strict=True)
            size = sum(known_bytes(one, text.encode(one), text, dictionary) for one in lines)
            yield pair_batch(translator, sources, targets)._replace(text_bytes=size, places=own)


def text_batches(
    model: LanguageModel | MaskedModel,
    vocabulary: Vocabulary,
    task: Mapping[str, Any],
    lines: Iterable[str],
) -> Iterator[Forced]:
    """In samples like those of the training `task`."""
    if isinstance(model, MaskedModel):
        return masked_batches(model, vocabulary, task, lines)
    return _causal_batches(model, vocabulary, task, lines)


def _causal_batches(
    model: LanguageModel, vocabulary: Vocabulary, task: Mapping[str, Any], lines: Iterable[str]
) -> Iterator[Forced]:
    pad, device = model.decoder.pad, model.decoder.device
    size = min(task["tokens_per_sample"], model.decoder.config.max_positions)
    if (mode := str(task["sample_break_mode"])) == RUNNING:
        samples = running_samples(vocabulary.pipeline.subword_model, lines, size)
    else:
        samples = _causal_samples(model.decoder.dictionary, vocabulary, lines, size, mode)
    while window := list(islice(samples, _WINDOW)):
        for places in batches([len(one) - 1 for one, _ in window], _BATCH):
            tokens, target = (
                padded([window[place][0][part] for place in places], pad, device)
                for part in (slice(-1), slice(1, None))
            )
            yield Forced({"src_tokens": tokens}, target, sum(window[one][1] for one in places))


def _causal_samples(
    dictionary: Dictionary, vocabulary: Vocabulary, lines: Iterable[str], size: int, mode: str
) -> Iterator[tuple[list[int], int]]:
    """As `running_samples`, for a model of our own. A sample starts from the token before it."""
    text, unclaimed = TextProcessor(vocabulary, vocabulary.source_lang), []

    def encoded(line: str) -> list[str]:
        symbols = text.encode(line)
        unclaimed.append(known_bytes(line, symbols, text, dictionary))
        return symbols

    last = dictionary.eos()
    for sample in _samples(dictionary, map(encoded, lines), size, mode):
        yield [last, *sample], sum(unclaimed)
        last, unclaimed[:] = sample[-1], []


def masked_batches(
    model: MaskedModel, vocabulary: Vocabulary, task: Mapping[str, Any], lines: Iterable[str]
) -> Iterator[Forced]:
    """Masked by fairseq, with the flags of the training `task` and a fixed seed."""
    from depthplug.tasks.masked_lm import masked_samples

    dictionary, device = model.encoder.dictionary, model.encoder.device
    mode = "eos" if str(task["sample_break_mode"]) == "eos" else "complete"
    encoded = map(TextProcessor(vocabulary, vocabulary.source_lang).encode, lines)
    samples = (
        torch.tensor([dictionary.bos(), *one], device="cpu")
        for one in _samples(dictionary, encoded, model.encoder.config.max_positions - 1, mode)
    )
    for seed, window in enumerate(iter(lambda: list(islice(samples, _WINDOW)), [])):
        sides = masked_samples(window, vocabulary, task, seed)
        for places in batches(list(map(len, window)), _BATCH):
            tokens, target = (
                padded([side[place].tolist() for place in places], dictionary.pad(), device)
                for side in sides
            )
            yield Forced({"src_tokens": tokens}, target)


def _samples(
    dictionary: Dictionary, lines: Iterable[list[str]], size: int, mode: str
) -> Iterator[list[int]]:
    """Of at most `size` tokens, by fairseq's --sample-break-mode. A longer line is cut up.

    With "none" they are all full. Else a blank line is no token, and only ends a sample.
    """
    waiting: list[int] = []

    def taken(least: int) -> Iterator[list[int]]:
        while len(waiting) >= least:
            yield waiting[:size]
            del waiting[:size]

    for line in lines:
        tokens = [dictionary.unk() if one == MASK else dictionary.index(one) for one in line]
        if mode == "none":
            yield from taken(size)
        elif mode == "eos" or not tokens or len(waiting) + len(tokens) >= size:
            yield from taken(1)
        if tokens or mode == "none":
            waiting += [*tokens, dictionary.eos()]
    yield from taken(1)
