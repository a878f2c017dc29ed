"""What a model learns from its teacher: a sample of the user's text, with translations."""

import hashlib
import heapq
import json
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.progress import progress
from depthplug.corpus.cleaning import Cleaning
from depthplug.losses.exits import Batch
from depthplug.translator.api import Translator

Row = tuple[str, ...]
"""A source, and its translation if the user has one."""

MOST_TOKENS, BEAM = 512, 2
FEWEST_ROWS, _MOST_ROWS = 20, 1_000_000
_FIRST_PART, _LARGEST_PART, _BATCH, _SMALL_BATCH = 32, 4096, 64, 8


class Example(NamedTuple):
    """Indices with their end of sentence, but without language tokens or a prompt."""

    source: list[int]
    target: list[int]


def _key(row: Row) -> bytes:
    return hashlib.blake2b(" ".join(row[0].split()).encode(), digest_size=8).digest()


def sample(rows: Iterable[Row], most: int = _MOST_ROWS) -> list[Row]:
    """In a random order that follows from the words alone, without blanks or a repeated source."""
    chosen = heapq.nsmallest(most, (one for one in rows if all(map(str.strip, one))), _key)
    return list({_key(one): one for one in chosen}.values())


def split(rows: list[Row], most: int) -> tuple[list[Row], list[Row]]:
    """At `most` so many rows to hold out, and the others."""
    if len(rows) < FEWEST_ROWS:
        raise DepthplugError(
            f"--text has {len(rows)} different lines with text, but needs {FEWEST_ROWS}, "
            "and to train a good model tens of thousands"
        )
    count = min(most, len(rows) // 10)
    return rows[:count], rows[count:]


def write_held_out(translator: Translator, rows: list[Row], folder: Path) -> tuple[Path, Path]:
    """The files of their sources, and of their translations or else the model's own."""
    sources, targets = [one[0] for one in rows], [one[-1] for one in rows]
    paths = folder / "held-out.source", folder / "held-out.target"
    if not paths[1].is_file():
        if len(rows[0]) == 1:
            targets = translator.translate(sources, bare=True, shortlist=False, warn=False)
        for path, lines in zip(paths, (sources, targets), strict=True):
            write_text(path, "".join(f"{one}\n" for one in lines))
    return paths


def check_usable(found: list[Example]) -> None:
    if not found:
        raise DepthplugError(f"--text has no sentence of at most {MOST_TOKENS} tokens")


def fingerprint(rows: list[Row]) -> str:
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def collect(
    work: Callable[[list[Row]], Iterable[Any]], rows: list[Row], seconds: float, folder: Path
) -> tuple[list[Any], float]:
    """The pairs that `work` makes of as many rows as `seconds` allow, and the time taken.

    `folder` keeps them for a rerun.
    """
    folder.mkdir(exist_ok=True)
    parts = [json.loads(one.read_bytes()) for one in sorted(folder.glob("[0-9]*.json"))]
    done, spent = (sum(one[key] for one in parts) for key in ("rows", "seconds"))
    label = "translating" if len(rows[0]) == 1 else "reading"
    with progress(None, label, "lines", initial=done) as bar:
        while done < len(rows) and (spent < seconds or not done):
            fitting = done / spent * (seconds - spent) if done else 0
            part = rows[done : done + max(int(min(fitting, 4 * done, _LARGEST_PART)), _FIRST_PART)]
            started = time.monotonic()
            found = list(work(part))
            parts.append({"rows": len(part), "seconds": time.monotonic() - started, "pairs": found})
            write_text(folder / f"{done:09}.json", json.dumps(parts[-1]))
            done, spent = done + len(part), spent + parts[-1]["seconds"]
            bar.update(len(part))
    return [pair for one in parts for pair in one["pairs"]], spent


def first_translated(translator: Translator, rows: list[Row], tokens: int) -> list[Example]:
    """As many of the first rows as have so many target `tokens`."""
    found: list[Example] = []
    for start in range(0, len(rows), _SMALL_BATCH):
        found += translated(translator, rows[start : start + _SMALL_BATCH])
        if sum(len(one.target) for one in found) >= tokens:
            break
    check_usable(found)
    return found


def as_batches(translator: Translator, found: list[Example], tokens: int) -> list[Batch]:
    """Of the first so many target `tokens`, sorted by length and on the model's device."""
    starts = accumulate((len(one.target) for one in found), initial=0)
    some = [one for one, start in zip(found, starts, strict=False) if start < tokens]
    some.sort(key=lambda one: len(one.target))
    parts = (some[start : start + _SMALL_BATCH] for start in range(0, len(some), _SMALL_BATCH))
    device = translator.model.decoder.device
    return [Batch(*(x.to(device) for x in as_batch(translator, one))) for one in parts]


def as_batch(translator: Translator, some: list[Example]) -> Batch:
    """As the model meets them in decoding, with its language tokens or prompt."""
    codec, (encoder, decoder) = translator.codec, translator.model.parts

    def padded(rows: list[list[int]], pad: int) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), True, pad)

    targets = [[*codec.prefix, *one.target] for one in some]
    return Batch(
        padded([[*codec.before, *one.source[:-1], *codec.after] for one in some], encoder.pad),
        padded([[codec.start, *one[:-1]] for one in targets], decoder.pad),
        padded(targets, decoder.pad),
    )


def translated(translator: Translator, rows: list[Row]) -> Iterator[Example]:
    """Without what is too long, or what the model could not bring to an end."""
    codec, (encoder, decoder) = translator.codec, translator.model.parts
    limit = min(MOST_TOKENS, codec.limit, decoder.config.max_positions - len(codec.prefix) - 1)
    texts, is_parallel = [one[0] for one in rows], len(rows[0]) > 1
    if not is_parallel and translator.options().split_sentences:
        texts = [one for text in texts for one in codec.source_text.sentences(text)]
    sources = list(map(codec.source_text.encode, texts))
    kept = [place for place, one in enumerate(sources) if 0 < len(one) <= limit]
    if is_parallel:
        targets = [codec.target_text.encode(rows[place][1]) for place in kept]
    else:
        lines = [texts[place] for place in kept]
        plain = {"beam": BEAM, "shortlist": False, "bare": True}
        found = translator.stream(lines, batch_size=_BATCH, warn=False, **plain)
        targets = [[] if x.reached_limit else [*x.symbols[len(codec.prefix) : -1]] for x in found]
    cleaning = Cleaning(max_length=limit, max_ratio=limit)
    for place, target in zip(kept, targets, strict=True):
        if not cleaning.fault(sources[place], target):
            sides = (encoder.dictionary, sources[place]), (decoder.dictionary, target)
            yield Example(*([*map(words.index, one), words.eos()] for words, one in sides))
