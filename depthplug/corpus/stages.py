"""Preparing a standard corpus. Each stage leaves a whole folder, and is skipped if that exists."""

import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder, write_json
from depthplug.base.progress import progress
from depthplug.base.records import read_record
from depthplug.corpus.binarize import binarize, count_symbols, dictionary_text
from depthplug.corpus.cleaning import Cleaning
from depthplug.corpus.downloads.archives import Archive, Origins, obtain
from depthplug.corpus.learning import learn_byte_pairs, learn_sentencepiece, piece_dictionary
from depthplug.corpus.readers.markup import segments, talk_lines
from depthplug.corpus.readers.reader import file_kind
from depthplug.corpus.standard import Corpus, Part
from depthplug.corpus.workers import map_chunks
from depthplug.text.lines import read_aligned, read_lines, side_by_side
from depthplug.text.pipeline import Pipeline
from depthplug.text.processor import TextProcessor
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

ItemT = TypeVar("ItemT")
Pair = tuple[str, ...]

SPLITS = "train", "valid", "test"
FORMAT_VERSION = 1
_CHARACTER_COVERAGE = 0.9999  # Crawled text has thousands of stray characters.


def prepare_corpus(name: str, corpus: Corpus, origins: Origins, out: Path, workers: int) -> None:
    """Leave tokenised text in `out/tok`, and binarised data in `out/bin`."""
    tok, record = out / "tok", out / "tok/corpus.json"
    if tok.is_dir() and not (
        record.is_file() and read_record(record, FORMAT_VERSION)["name"] == name
    ):
        raise DepthplugError(f"{tok} is not from {name}: choose another folder")
    for stage in ".tok", ".bin", "orig/":
        for killed in out.glob(f"{stage}.*.partial"):
            shutil.rmtree(killed)
    if not tok.is_dir():
        files = obtain(_members(corpus), origins, out)
        with whole_folder(tok) as folder:
            pairs = _tokenize(corpus, files, folder, workers)
            written = {"format_version": FORMAT_VERSION, "name": name, "pairs": pairs}
            write_json(folder / record.name, written)
    if not (out / "bin").is_dir():
        with whole_folder(out / "bin") as folder:
            _binarize(corpus, tok, folder, workers)
    logger.info("%s is ready for training in %s", name, out / "bin")


def _parts(corpus: Corpus) -> dict[str, tuple[Part, ...]]:
    valid = () if isinstance(corpus.valid, int) else corpus.valid
    return dict(zip(SPLITS, (corpus.train, valid, corpus.test), strict=True))


def _members(corpus: Corpus) -> dict[Archive, list[str]]:
    members: dict[Archive, list[str]] = defaultdict(list)
    for parts in _parts(corpus).values():
        for archive, *names in parts:
            members[archive] += names
    return members


def _vocabulary(corpus: Corpus, pipeline: Pipeline, dictionaries: Pair = ("", "")) -> Vocabulary:
    return Vocabulary(
        source_lang=corpus.langs[0],
        target_lang=corpus.langs[1],
        source_dictionary=dictionaries[0],
        target_dictionary=dictionaries[1],
        pipeline=pipeline,
    )


def _progress(items: Iterable[ItemT], label: str) -> Iterable[ItemT]:
    return iter(progress(items, label, "pairs", unit_scale=True))


def _as_published(path: Path) -> Iterator[str]:
    """The standard preparations pair lines by their place, and leave entities as they are."""
    lines, kind = read_lines(path), file_kind(path)
    if kind == "lines":
        return lines
    return (
        one.text for one in (talk_lines(lines) if kind == "talks" else segments(lines, str(path)))
    )


class _Tokenized(NamedTuple):
    raw: Pair
    words: Pair
    fault: str | None


class _Tokenizer:
    def __init__(self, corpus: Corpus, split: str) -> None:
        pipeline = replace(corpus.pipeline, subwords=None)
        # The standard preparations normalise a test set's apostrophes, and nothing else.
        self._apostrophes = split == "test" and pipeline.tokenizer is not None
        if split == "test":
            pipeline = replace(pipeline, normalization="NFC")
        vocabulary = _vocabulary(corpus, pipeline)
        self._sides = [
            TextProcessor(vocabulary, one, source=one == corpus.langs[0]) for one in corpus.langs
        ]
        self._cleaning: Cleaning | None = corpus.word_cleaning if split == "train" else None

    def __call__(self, pairs: list[Pair]) -> list[_Tokenized]:
        return list(map(self._one, pairs))

    def _one(self, raw: Pair) -> _Tokenized:
        texts = [text.replace("\u2019", "'") for text in raw] if self._apostrophes else raw
        words = tuple(one.words(text) for one, text in zip(self._sides, texts, strict=True))
        kept = texts[0], raw[1]  # The standard source, and the official reference.
        if self._cleaning is None:
            return _Tokenized(kept, words, None)
        return _Tokenized(kept, words, self._cleaning.fault(*map(str.split, words)))


def _tokenize(
    corpus: Corpus, files: dict[tuple[Archive, str], Path], folder: Path, workers: int
) -> dict[str, int]:
    """Write `SPLIT.LANG`, and held-out text as it was read to `text/`. Returns the sizes."""

    def read(parts: tuple[Part, ...]) -> Iterator[Pair]:
        for archive, *members in parts:
            paths = [files[archive, one] for one in members]
            yield from side_by_side(paths, list(map(_as_published, paths)))

    (folder / "text").mkdir()
    sizes = dict.fromkeys(SPLITS, 0)
    dropped: Counter[str] = Counter()
    with ExitStack() as stack:
        outputs = {
            name: [
                stack.enter_context((folder / f"{name}.{lang}").open("wb")) for lang in corpus.langs
            ]
            for name in (*SPLITS, "text/valid", "text/test")
        }

        def write(name: str, pair: Pair) -> None:
            for file, text in zip(outputs[name], pair, strict=True):
                file.write(f"{text}\n".encode())

        # The small sets first, so that a fault in them shows before hours of work.
        for source, parts in reversed(_parts(corpus).items()):
            pairs = _progress(read(parts), f"tokenising {source}")
            for chunk in map_chunks(partial(_Tokenizer, corpus, source), pairs, workers):
                for raw, words, fault in chunk:
                    if fault is not None:
                        dropped[fault] += 1
                        continue
                    split, number = source, sizes["train"] + sizes["valid"] + 1
                    if source == "train" and isinstance(corpus.valid, int):
                        split = "train" if number % corpus.valid else "valid"
                    sizes[split] += 1
                    write(split, words)
                    if split != "train":
                        write(f"text/{split}", raw)
    reasons = "".join(f"; dropped {count} with {why}" for why, count in dropped.items())
    logger.info("tokenised %s%s", ", ".join(f"{n} {split}" for split, n in sizes.items()), reasons)
    if not sizes["valid"] and isinstance(corpus.valid, int):
        raise DepthplugError(
            f"one pair in {corpus.valid} is for validation, but only {sizes['train']} are usable"
        )
    return sizes


def _binarize(corpus: Corpus, tok: Path, folder: Path, workers: int) -> None:
    def pairs(split: str, label: str) -> Iterable[Pair]:
        return _progress(read_aligned([tok / f"{split}.{one}" for one in corpus.langs]), label)

    cleaning = corpus.subword_cleaning
    logger.info("learning the subwords")
    if corpus.pipeline.subwords == "sentencepiece":
        model = learn_sentencepiece(
            lambda: chain.from_iterable(pairs("train", "sampling")),
            corpus.size,
            _CHARACTER_COVERAGE,
            at_most=True,
        )
        pipeline = replace(corpus.pipeline, subword_model=model)
        dictionaries: Pair = (piece_dictionary(model),) * 2
    else:
        source, target = count_symbols(Pipeline(), pairs("train", "counting words"), None, workers)
        codes = learn_byte_pairs(source + target, corpus.size)
        pipeline = replace(corpus.pipeline, subword_model=codes)
        counts = count_symbols(pipeline, pairs("train", "counting subwords"), cleaning, workers)
        counts = [counts[0] + counts[1]] * 2 if corpus.joined else counts
        dictionaries = tuple(map(dictionary_text, counts))
    vocabulary = _vocabulary(corpus, pipeline, dictionaries)
    for split in SPLITS:
        rule = None if split == "test" else cleaning
        text = pairs(split, f"binarising {split}")
        report = binarize(vocabulary, text, rule, folder / split, workers)
        if not report.kept:
            raise DepthplugError(f"{tok / split} has no usable pair: {report}")
        logger.info("%s: %s", split, report)
    vocabulary.write(folder)
    shutil.copytree(tok / "text", folder / "text")
