"""From raw text to the binarised folder that `fairseq-train` reads."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder
from depthplug.corpus.binarize import SplitReport, binarize
from depthplug.corpus.cleaning import EMPTY, MALFORMED, Cleaning
from depthplug.corpus.parallel import MonolingualReader, ParallelReader
from depthplug.text.processor import TextProcessor
from depthplug.text.subwords import learn_sentencepiece, piece_dictionary
from depthplug.text.vocabulary import Vocabulary

_PROGRESS: dict[str, Any] = {"unit": " lines", "delay": 5, "mininterval": 2}


@dataclass(frozen=True)
class NewSubwords:
    """The SentencePiece model to learn from the training text of all languages."""

    size: int
    character_coverage: float = 1.0


@dataclass
class Text:
    """One split of a language pair or of one language, on its way through `prepare`.

    Attributes:
        split: "train", "valid" or "test".
        name: the split, and among several pairs also the pair, as in "valid.en-de".
        vocabulary: an existing model's, or for new subwords only the languages and the text steps.
    """

    reader: ParallelReader | MonolingualReader
    prefix: str
    split: str
    name: str
    vocabulary: Vocabulary
    report: SplitReport = field(default_factory=SplitReport)

    @property
    def is_cleaned(self) -> bool:
        """In monolingual text, blank lines part the documents, and fairseq cuts long ones."""
        return self.split != "test" and len(self.reader.langs) == 2


def prepare(
    texts: Sequence[Text], subwords: NewSubwords | None, cleaning: Cleaning, out: Path
) -> None:
    """Write the folder `out`, and fill in each text's report."""
    for text in texts:
        if subwords is not None and text.vocabulary.pipeline.tokenizer is not None:
            # Recorded, since the learned pieces need not show it.
            pipeline = replace(text.vocabulary.pipeline, split_hyphens=True)
            text.vocabulary = replace(text.vocabulary, pipeline=pipeline)
    located = [text.reader.locate(text.prefix) for text in texts]
    with whole_folder(out) as folder:
        words = folder / "words"
        words.mkdir()
        (folder / "text").mkdir()
        for text, paths in zip(texts, located, strict=True):
            _tokenize(text, paths, folder)
            _check_not_empty(text)
        if subwords is not None:
            _learn(texts, subwords, words)
        for text in texts:
            rows = _read_words(words / text.name)
            shown = tqdm(rows, f"binarising {text.name}", text.report.kept, **_PROGRESS)
            rule = cleaning if text.is_cleaned else None
            done = binarize(text.vocabulary, shown, rule, folder / text.split)
            text.report = replace(done, dropped=text.report.dropped + done.dropped)
            _check_not_empty(text)
            text.vocabulary.write(folder)
            if len(text.reader.langs) == 1:  # fairseq's name; the other one tells the language.
                (folder / "dict.txt").write_bytes(text.vocabulary.source_dictionary.encode())
        shutil.rmtree(words)


def _tokenize(text: Text, paths: list[Path], folder: Path) -> None:
    """Write the rows to `words/NAME`, and held-out text as it was read to `text/`."""
    reader, report = text.reader, text.report
    processors = [TextProcessor(text.vocabulary, lang) for lang in reader.langs]
    held_out = () if text.split == "train" else reader.langs
    names = [f"words/{text.name}", *(f"text/{text.name}.{lang}" for lang in held_out)]
    blank = True
    with ExitStack() as stack:
        words, *raw = (
            stack.enter_context((folder / name).open("w", encoding="utf-8", newline="\n"))
            for name in names
        )
        rows = reader.read(paths, strict=text.split == "test")
        for row in tqdm(rows, f"reading {text.name}", **_PROGRESS):
            if row is None:
                report.dropped[MALFORMED] += 1
                continue
            sides = [one.words(line) for one, line in zip(processors, row, strict=True)]
            if text.is_cleaned and not all(sides):
                report.dropped[EMPTY] += 1
                continue
            report.kept += 1
            blank = blank and not any(sides)
            print(*sides, sep="\t", file=words)
            for file, line in zip(raw, row, strict=False):
                print(line, file=file)
    if blank and len(reader.langs) == 1:
        raise DepthplugError(f"--{text.split} {text.prefix} has no text")


def _read_words(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line.removesuffix("\n").split("\t") for line in file)


def _learn(texts: Sequence[Text], subwords: NewSubwords, words: Path) -> None:
    """Give all texts one new vocabulary."""
    rows = (row for one in texts if one.split == "train" for row in _read_words(words / one.name))
    sentences = (side for row in rows for side in row if side)
    model = learn_sentencepiece(sentences, subwords.size, subwords.character_coverage)
    dictionary = piece_dictionary(model)
    for text in texts:
        text.vocabulary = replace(
            text.vocabulary,
            source_dictionary=dictionary,
            target_dictionary=dictionary,
            pipeline=replace(
                text.vocabulary.pipeline, subwords="sentencepiece", subword_model=model
            ),
        )


def _check_not_empty(text: Text) -> None:
    if text.report.kept == 0:
        reasons = ", ".join(f"{count} with {why}" for why, count in text.report.dropped.items())
        raise DepthplugError(
            f"--{text.split} {text.prefix} has no usable pair"
            + (f" (dropped: {reasons})" if reasons else "")
        )
