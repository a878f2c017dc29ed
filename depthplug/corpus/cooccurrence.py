"""A shortlist from the types that occur together in the training pairs."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from fairseq.data import data_utils
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.base.progress import progress
from depthplug.search.shortlist import Shortlist
from depthplug.text.dictionary import Dictionary
from depthplug.text.vocabulary import SPECIAL_TYPES

Pairs = tuple[list[Tensor], list[Tensor]]

_BLOCK_COUNTS = 2**24  # The most counts that exist at once.


def read_pairs(
    folder: Path, split: str, langs: Sequence[str], dictionaries: Sequence[Dictionary], most: int
) -> Pairs | None:
    """At most `most` evenly spaced pairs of a binarised split, or None if it is not there."""
    for pair in "-".join(langs), "-".join(reversed(langs)):
        paths = [folder / f"{split}.{pair}.{lang}" for lang in langs]
        if all(Path(f"{path}.idx").is_file() for path in paths):
            break
    else:
        return None
    sides = []
    for path, dictionary in zip(paths, dictionaries, strict=True):
        try:
            side = data_utils.load_indexed_dataset(str(path), dictionary)
            count = min(len(side), most)
            sides.append([side[place * len(side) // count] for place in range(count)])
            largest = int(torch.cat(sides[-1]).max())
        except (AssertionError, ValueError, RuntimeError, TypeError) as error:
            raise DepthplugError(f"{path}.idx or .bin is empty or damaged") from error
        if largest >= len(dictionary):
            raise DepthplugError(f"{path}.bin was not made with the dictionary beside it")
    if len(sides[0]) != len(sides[1]):
        raise DepthplugError(f"{paths[0]} and {paths[1]} differ in their number of sentences")
    return sides[0], sides[1]


def build_shortlist(
    pairs: Pairs, source: Dictionary, target: Dictionary, *, frequent: int, per_token: int
) -> Shortlist:
    """A source type's candidates are those other types that share the most sentences with it.

    Of two that share as many, the rarer one wins. A symbol that both dictionaries have is its own
    first candidate, so that names and numbers can be copied.
    """
    in_source = _occurrences(pairs[0], len(source)).t().coalesce()
    in_target = _occurrences(pairs[1], len(target))
    counts = in_target.indices()[1].bincount(minlength=len(target))
    common = torch.zeros_like(counts, dtype=torch.bool)
    common[counts.argsort(descending=True, stable=True)[:frequent]] = True
    common[:SPECIAL_TYPES] = True
    copies = counts.new_tensor([target.index(symbol) for symbol in source.symbols])

    blocks, size = [], max(_BLOCK_COUNTS // len(target), 1)
    for start in progress(range(0, len(source), size), "counting", "blocks"):
        rows = min(size, len(source) - start)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            shared = torch.sparse.mm(in_source.narrow_copy(0, start, rows), in_target).to_dense()
        shared += shared.gt(0) / (1 + counts)
        shared.scatter_(1, copies[start : start + rows, None], torch.inf)
        best, types = shared.masked_fill_(common, 0).topk(min(per_token, len(target)))
        blocks.append(types.masked_fill_(best == 0, 0).int())
    return Shortlist(common, torch.cat(blocks))


def coverage(shortlist: Shortlist, pairs: Pairs) -> tuple[float, float]:
    """The share of target tokens that are in their sentence's list, and the lists' mean size."""
    covered = size = 0
    for source, target in zip(*pairs, strict=True):
        (allowed,) = shortlist.allowed(source[None])
        covered += int(allowed[target].sum())
        size += int(allowed.sum())
    return covered / sum(map(len, pairs[1])), size / len(pairs[0])


def _occurrences(sentences: list[Tensor], types: int) -> Tensor:
    """A sparse (sentences, types) matrix, with 1 where a sentence has a type."""
    tokens = torch.cat(sentences)
    owners = torch.repeat_interleave(tokens.new_tensor([len(one) for one in sentences]))
    places = (owners * types + tokens).unique()
    return torch.sparse_coo_tensor(
        torch.stack([places // types, places % types]),
        torch.ones_like(places, dtype=torch.float32),
        (len(sentences), types),
        is_coalesced=True,
        check_invariants=False,
    )
