"""From raw text to the binarised folder that `fairseq-train` reads."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from depthplug.base.outputs import whole_folder
from depthplug.base.progress import progress
from depthplug.corpus.binarize import binarize
from depthplug.corpus.cleaning import Cleaning
from depthplug.corpus.learning import learn_sentencepiece, piece_dictionary
from depthplug.corpus.splits import Rules, Split, read_splits

_SIZES = (10**6, 32000), (60_000, 8000), (0, 4000)  # from so many training rows on


@dataclass(frozen=True)
class NewSubwords:
    """The SentencePiece model to learn from the training text of all languages.

    Without a `size`, the text decides it.
    """

    size: int | None
    character_coverage: float = 1.0


def prepare(
    given: Sequence[Split],
    rules: Rules,
    subwords: NewSubwords | None,
    cleaning: Cleaning,
    out: Path,
) -> list[Split]:
    """Write the folder `out`. Returns each split that it holds, with its report."""
    with whole_folder(out) as folder:
        (folder / "words").mkdir()
        (folder / "text").mkdir()
        splits = read_splits(given, rules, folder)
        if subwords is not None:
            _learn(splits, subwords, rules, folder)
        for split in splits:
            label, earlier = f"binarising {split.name}", split.report
            rows = progress(split.words(folder), label, "lines", total=earlier.kept)
            rule = cleaning if split.is_cleaned else None
            done = binarize(split.vocabulary, rows, rule, folder / split.kind)
            earlier.dropped.update(done.dropped)
            split.report = replace(done, dropped=earlier.dropped)
            split.check_not_empty()
            split.vocabulary.write(folder)
            if len(split.langs) == 1:  # fairseq's name; the other one tells the language.
                (folder / "dict.txt").write_bytes(split.vocabulary.source_dictionary.encode())
        shutil.rmtree(folder / "words")
    return splits


def _suitable_size(rows: int, sentences: Iterator[str]) -> int:
    """A script of thousands of characters needs room for longer pieces too."""
    characters: set[str] = set()
    for sentence in sentences:
        characters.update(sentence)
    return max(next(size for least, size in _SIZES if rows >= least), 2 * len(characters))


def _learn(splits: Sequence[Split], subwords: NewSubwords, rules: Rules, folder: Path) -> None:
    """Give all splits one new vocabulary."""
    training = [one for one in splits if one.kind == "train"]

    def sentences() -> Iterator[str]:
        return (side for one in training for row in one.words(folder) for side in row)

    size = subwords.size or _suitable_size(sum(one.report.kept for one in training), sentences())
    model = learn_sentencepiece(
        sentences, size, subwords.character_coverage, at_most=not subwords.size
    )
    dictionary, pipeline = piece_dictionary(model), splits[0].vocabulary.pipeline
    pipeline = replace(pipeline, subwords="sentencepiece", subword_model=model)
    if rules.tokenized:  # Raw text must later be tokenised as this text was.
        rows = (row for one in training for row in one.words(folder))
        pipeline = replace(pipeline, split_hyphens=any("@-@" in "".join(row) for row in rows))
    for split in splits:
        split.vocabulary = replace(
            split.vocabulary,
            source_dictionary=dictionary,
            target_dictionary=dictionary,
            pipeline=pipeline,
        )
