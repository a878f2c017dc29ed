"""From rows of tokenised text to fairseq's dictionaries and memory-mapped datasets."""

import io
import shutil
import struct
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import Dictionary, indexed_dataset
from numpy.typing import NDArray

from depthplug.corpus.cleaning import Cleaning
from depthplug.corpus.workers import map_chunks
from depthplug.models.dictionaries import build_dictionaries
from depthplug.text.pipeline import Pipeline
from depthplug.text.subwords import build_segmenter
from depthplug.text.vocabulary import Vocabulary

Pairs = Iterable[Sequence[str]]
Chunk = Sequence[Sequence[str]]
Sentences = tuple[NDArray[Any], NDArray[np.int32]]  # all indices, and the size of each sentence


@dataclass
class SplitReport:
    """What became of one split. `dropped` counts pairs by reason."""

    kept: int = 0
    tokens: int = 0
    unknown: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    unit: str = "pairs"

    def __str__(self) -> str:
        reasons = "".join(f"; dropped {count} with {why}" for why, count in self.dropped.items())
        unknown = f"{self.unknown / max(self.tokens, 1):.2%} unknown"
        return f"kept {self.kept} {self.unit} ({self.tokens} tokens, {unknown}){reasons}"


class _Splitter:
    def __init__(
        self, pipeline: Pipeline, cleaning: Cleaning | None, langs: Sequence[str] = ("", "")
    ) -> None:
        self._segmenters = [
            build_segmenter(pipeline, lang, source=not side) for side, lang in enumerate(langs)
        ]
        self._cleaning = cleaning

    def split(self, pairs: Chunk) -> tuple[list[list[list[str]]], Counter[str]]:
        """For each language the symbols of the clean pairs, and why the others were dropped."""
        kept: list[list[list[str]]] = [[] for _ in pairs[0]]
        dropped: Counter[str] = Counter()
        for pair in pairs:
            sides = [one.split(side) for one, side in zip(self._segmenters, pair, strict=False)]
            if self._cleaning is not None and (fault := self._cleaning.fault(*sides)):
                dropped[fault] += 1
                continue
            for column, side in zip(kept, sides, strict=True):
                column.append(side)
        return kept, dropped


class _SymbolCounter(_Splitter):
    def __call__(self, pairs: Chunk) -> list[Counter[str]]:
        return [Counter(one for line in side for one in line) for side in self.split(pairs)[0]]


class _Indexer(_Splitter):
    def __init__(self, vocabulary: Vocabulary, cleaning: Cleaning | None) -> None:
        langs = vocabulary.source_lang, vocabulary.target_lang
        super().__init__(vocabulary.pipeline, cleaning, langs)
        self._dictionaries = build_dictionaries(vocabulary)

    def __call__(self, pairs: Chunk) -> tuple[list[Sentences], Counter[str]]:
        kept, dropped = self.split(pairs)
        return list(map(_index, self._dictionaries, kept)), dropped


def _index(dictionary: Dictionary, lines: list[list[str]]) -> Sentences:
    indices = [one for line in lines for one in (*map(dictionary.index, line), dictionary.eos())]
    sizes = [len(line) + 1 for line in lines]
    return np.array(indices, _dtype(dictionary)), np.array(sizes, np.int32)


def _dtype(dictionary: Dictionary) -> Any:
    return indexed_dataset.best_fitting_int_dtype(len(dictionary))


def count_symbols(
    pipeline: Pipeline, pairs: Pairs, cleaning: Cleaning | None, workers: int
) -> list[Counter[str]]:
    """For each language, in the pairs that are clean."""
    totals: list[Counter[str]] = [Counter(), Counter()]
    for counts in map_chunks(partial(_SymbolCounter, pipeline, cleaning), pairs, workers):
        for total, count in zip(totals, counts, strict=True):
            total.update(count)
    return totals


def dictionary_text(counts: Counter[str]) -> str:
    """The file that `fairseq-preprocess` would write."""
    dictionary, text = Dictionary(), io.StringIO()
    for symbol, count in counts.items():
        dictionary.add_symbol(symbol, count)
    dictionary.finalize()
    dictionary.save(text)
    return text.getvalue()


def binarize(
    vocabulary: Vocabulary, pairs: Pairs, cleaning: Cleaning | None, prefix: Path, workers: int = 1
) -> SplitReport:
    """Write `PREFIX.SOURCE-TARGET.LANG.{bin,idx}`, or for one language `PREFIX.{bin,idx}`."""
    langs, report = (vocabulary.source_lang, vocabulary.target_lang), SplitReport()
    names = [f"{prefix}.{'-'.join(langs)}.{lang}" for lang in langs]
    if langs[0] == langs[1]:
        names, report.unit = [str(prefix)], "lines"
    dictionaries = build_dictionaries(vocabulary)
    with ExitStack() as stack:
        writers = [
            _DatasetWriter(name, _dtype(dictionary), stack)
            for name, dictionary in zip(names, dictionaries, strict=False)
        ]
        for sides, dropped in map_chunks(partial(_Indexer, vocabulary, cleaning), pairs, workers):
            report.dropped += dropped
            report.kept += len(sides[0][1])
            for writer, (indices, sizes) in zip(writers, sides, strict=True):
                writer.add(indices, sizes)
                report.tokens += len(indices) - len(sizes)
                report.unknown += int((indices == dictionaries[0].unk()).sum())
        for writer in writers:
            writer.write_index(report.kept)
    return report


def write_sentences(prefix: Path, dictionary: Dictionary, sentences: list[list[int]]) -> None:
    """Write `PREFIX.{bin,idx}` from indices that have their end of sentence."""
    with ExitStack() as stack:
        writer = _DatasetWriter(str(prefix), dtype := _dtype(dictionary), stack)
        indices = np.fromiter(chain.from_iterable(sentences), dtype)
        writer.add(indices, np.array(list(map(len, sentences)), np.int32))
        writer.write_index(len(sentences))


class _DatasetWriter:
    """The files of fairseq's builder, which would hold 50 bytes a sentence in memory."""

    def __init__(self, prefix: str, dtype: Any, stack: ExitStack) -> None:
        self._index, self._dtype = f"{prefix}.idx", dtype
        self._data = stack.enter_context(Path(f"{prefix}.bin").open("wb"))  # noqa: SIM115
        self._sizes, self._offsets = (
            stack.enter_context(tempfile.TemporaryFile(dir=Path(prefix).parent))  # noqa: SIM115
            for _ in range(2)
        )

    def add(self, indices: NDArray[Any], sizes: NDArray[np.int32]) -> None:
        starts = sizes.cumsum(dtype=np.int64) - sizes
        self._offsets.write((self._data.tell() + starts * indices.itemsize).tobytes())
        self._sizes.write(sizes.tobytes())
        self._data.write(indices.tobytes())

    def write_index(self, sentences: int) -> None:
        with indexed_dataset.MMapIndexedDataset.Index.writer(self._index, self._dtype):
            pass  # It writes the header.
        with open(self._index, "ab") as index:
            index.write(struct.pack("<Q", sentences))
            for part in self._sizes, self._offsets:
                part.seek(0)
                shutil.copyfileobj(part, index)
