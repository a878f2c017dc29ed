"""From raw parallel text to the binarised folder that `fairseq-train` reads."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from depthplug.corpus.binarize import SplitReport, binarize
from depthplug.corpus.cleaning import EMPTY, MALFORMED, Cleaning
from depthplug.corpus.parallel import ParallelReader
from depthplug.corpus.subwords import learn_sentencepiece, piece_dictionary
from depthplug.corpus.text import TextProcessor
from depthplug.errors import DepthplugError
from depthplug.outputs import whole_folder
from depthplug.vocabulary import Vocabulary

_PROGRESS: dict[str, Any] = {"unit": " pairs", "delay": 5, "mininterval": 2}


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
            pairs = tqdm(
                _read_words(words / split), f"binarising {split}", report.kept, **_PROGRESS
            )
            rule = None if split == "test" else cleaning
            done = binarize(vocabulary, pairs, rule, folder / split)
            reports[split] = replace(done, dropped=report.dropped + done.dropped)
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
    dictionary = piece_dictionary(model)
    pipeline = replace(vocabulary.pipeline, subwords="sentencepiece", subword_model=model)
    return replace(
        vocabulary, source_dictionary=dictionary, target_dictionary=dictionary, pipeline=pipeline
    )


def _check_not_empty(reports: dict[str, SplitReport], prefixes: dict[str, str]) -> None:
    for split, report in reports.items():
        if report.kept == 0:
            reasons = ", ".join(f"{count} with {why}" for why, count in report.dropped.items())
            raise DepthplugError(
                f"--{split} {prefixes[split]} has no usable pair"
                + (f" (dropped: {reasons})" if reasons else "")
            )
