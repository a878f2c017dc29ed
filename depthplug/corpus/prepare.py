"""From raw parallel text to the binarised folder that `fairseq-train` reads."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary, indexed_dataset
from tqdm import tqdm

from depthplug.corpus.cleaning import EMPTY, MALFORMED, Cleaning
from depthplug.corpus.parallel import ParallelReader
from depthplug.corpus.subwords import SentencePiece, build_segmenter, learn_sentencepiece
from depthplug.corpus.text import TextProcessor
from depthplug.errors import DepthplugError
from depthplug.models.dictionaries import build_dictionaries
from depthplug.outputs import whole_folder
from depthplug.vocabulary import Vocabulary

_PROGRESS: dict[str, Any] = {"unit": " pairs", "delay": 5, "mininterval": 2}


@dataclass
class SplitReport:
    """What became of one split. `dropped` counts pairs by reason."""

    kept: int = 0
    tokens: int = 0
    unknown: int = 0
    dropped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class NewSubwords:
    """The SentencePiece model to learn from the training text of both languages."""

    size: int
    character_coverage: float = 1.0


def prepare(
    reader: ParallelReader,
    prefixes: dict[str, str],
    vocabulary: Vocabulary,
    subwords: NewSubwords | None,
    cleaning: Cleaning,
    out: Path,
) -> dict[str, SplitReport]:
    """Write the folder `out`, and report on each split.

    Args:
        prefixes: by split: "train", "valid" and perhaps "test", which is never cleaned.
        vocabulary: an existing model's, or with `subwords` only the languages and the text steps.
    """
    if subwords is not None and vocabulary.pipeline.tokenizer is not None:
        # Recorded, since the learned pieces need not show it.
        vocabulary = replace(vocabulary, pipeline=replace(vocabulary.pipeline, split_hyphens=True))
    sources = {split: reader.locate(prefix) for split, prefix in prefixes.items()}
    reports = {split: SplitReport() for split in sources}
    langs = vocabulary.source_lang, vocabulary.target_lang
    with whole_folder(out) as folder:
        words = folder / "words"
        words.mkdir()
        (folder / "text").mkdir()
        processors = [TextProcessor(vocabulary, lang) for lang in langs]
        for split, paths in sources.items():
            _tokenize(reader, paths, processors, split, folder, reports[split])
        _check_not_empty(reports, prefixes)

        if subwords is not None:
            vocabulary = _learn(vocabulary, subwords, words / "train")
        for split, report in reports.items():
            _binarize(vocabulary, None if split == "test" else cleaning, split, folder, report)
        _check_not_empty(reports, prefixes)
        vocabulary.write(folder)
        shutil.rmtree(words)
    return reports


def _tokenize(
    reader: ParallelReader,
    paths: list[Path],
    processors: list[TextProcessor],
    split: str,
    folder: Path,
    report: SplitReport,
) -> None:
    """Write the pairs to `words/SPLIT`, and held-out text as it was read to `text/`."""
    held_out = [] if split == "train" else [reader.source_lang, reader.target_lang]
    names = [f"words/{split}", *(f"text/{split}.{lang}" for lang in held_out)]
    with ExitStack() as stack:
        words, *raw = (
            stack.enter_context((folder / name).open("w", encoding="utf-8", newline="\n"))
            for name in names
        )
        pairs = reader.read(paths, strict=split == "test")
        for pair in tqdm(pairs, f"reading {split}", **_PROGRESS):
            if pair is None:
                report.dropped[MALFORMED] += 1
                continue
            sides = [one.words(text) for one, text in zip(processors, pair, strict=True)]
            if split != "test" and not all(sides):
                report.dropped[EMPTY] += 1
                continue
            report.kept += 1
            print(*sides, sep="\t", file=words)
            for file, text in zip(raw, pair, strict=False):
                print(text, file=file)


def _read_words(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line.removesuffix("\n").split("\t") for line in file)


def _learn(vocabulary: Vocabulary, subwords: NewSubwords, words: Path) -> Vocabulary:
    sentences = (side for pair in _read_words(words) for side in pair)
    model = learn_sentencepiece(sentences, subwords.size, subwords.character_coverage)
    # Every piece gets an entry, so that no text which the subword model covers is unknown.
    dictionary = "".join(f"{symbol} 1\n" for symbol in SentencePiece(model).symbols())
    pipeline = replace(vocabulary.pipeline, subwords="sentencepiece", subword_model=model)
    return replace(
        vocabulary, source_dictionary=dictionary, target_dictionary=dictionary, pipeline=pipeline
    )


def _binarize(
    vocabulary: Vocabulary, cleaning: Cleaning | None, split: str, folder: Path, report: SplitReport
) -> None:
    source, target = vocabulary.source_lang, vocabulary.target_lang
    segmenter = build_segmenter(vocabulary.pipeline)
    writers = [
        _DatasetWriter(folder / f"{split}.{source}-{target}.{lang}", dictionary)
        for lang, dictionary in zip((source, target), build_dictionaries(vocabulary), strict=True)
    ]
    pairs = _read_words(folder / "words" / split)
    for pair in tqdm(pairs, f"binarising {split}", total=report.kept, **_PROGRESS):
        sides = [segmenter.split(side) for side in pair]
        if cleaning is not None and (fault := cleaning.fault(*sides)):
            report.dropped[fault] += 1
            report.kept -= 1
            continue
        for writer, side in zip(writers, sides, strict=True):
            report.tokens += len(side)
            report.unknown += writer.add(side)
    for writer in writers:
        writer.close()


class _DatasetWriter:
    def __init__(self, prefix: Path, dictionary: Dictionary) -> None:
        self._prefix = prefix
        self._dictionary = dictionary
        self._builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(dictionary))

    def add(self, symbols: list[str]) -> int:
        """Add a sentence, and return how many of its symbols are unknown."""
        indices = [self._dictionary.index(symbol) for symbol in symbols]
        self._builder.add_item(torch.tensor([*indices, self._dictionary.eos()], device="cpu"))
        return indices.count(self._dictionary.unk())

    def close(self) -> None:
        self._builder.finalize(f"{self._prefix}.idx")


def _check_not_empty(reports: dict[str, SplitReport], prefixes: dict[str, str]) -> None:
    for split, report in reports.items():
        if report.kept == 0:
            reasons = ", ".join(f"{count} with {why}" for why, count in report.dropped.items())
            raise DepthplugError(
                f"--{split} {prefixes[split]} has no usable pair"
                + (f" (dropped: {reasons})" if reasons else "")
            )
