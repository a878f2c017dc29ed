"""Reading the splits of `depthplug prepare` into files of words, which wait for the subwords."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import same_file
from depthplug.base.progress import progress
from depthplug.corpus.binarize import SplitReport
from depthplug.corpus.cleaning import DUPLICATE, EMPTY, MALFORMED, OVERLAP
from depthplug.corpus.readers.reader import Reader
from depthplug.corpus.repeats import Draw, Seen, fingerprint
from depthplug.text.copying.alphabet import Alphabet
from depthplug.text.processor import TextProcessor
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

Sides = Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How all splits are read.

    Attributes:
        both_ways: whether each language may serve as a source and as a target.
        seed: of a validation set that is held out from the training text.
    """

    tokenized: bool = False
    both_ways: bool = False
    keep_duplicates: bool = False
    keep_overlap: bool = False
    seed: int | None = None


@dataclass
class Split:
    """Of a language pair or of one language.

    Attributes:
        kind: "train", "valid" or "test".
        suffix: among several pairs, what follows the kind in a file's name, as in ".en-de".
        vocabulary: an existing model's, or for new subwords only the languages and the text steps.
        lacking: by language, in how many lines each character stands that such a model lacks.
    """

    reader: Reader
    prefix: str
    paths: list[Path]
    kind: str
    suffix: str
    vocabulary: Vocabulary
    report: SplitReport = field(default_factory=SplitReport)
    lacking: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def name(self) -> str:
        return self.kind + self.suffix

    @property
    def langs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.reader.langs))

    @property
    def is_cleaned(self) -> bool:
        """In monolingual text, blank lines part the documents, and fairseq cuts long ones."""
        return self.kind != "test" and len(self.langs) == 2

    def words(self, folder: Path) -> Iterator[list[str]]:
        with (folder / "words" / self.name).open(encoding="utf-8", newline="\n") as file:
            yield from (line.removesuffix("\n").split("\t") for line in file)

    def check_not_empty(self) -> None:
        if self.report.kept == 0:
            reasons = ", ".join(f"{n} with {why}" for why, n in (+self.report.dropped).items())
            reasons += "; see --keep-overlap" * bool(self.report.dropped[OVERLAP])
            raise DepthplugError(
                f"--{self.kind} {self.prefix} has no usable pair"
                + (f" (dropped: {reasons})" if reasons else "")
            )


def read_splits(given: Sequence[Split], rules: Rules, folder: Path) -> list[Split]:
    """Write `words/NAME`, and held-out text as it was read to `text/`. Returns all splits."""
    splits, drawn = [], []
    for split in given:
        draw = Draw(rules.seed) if split.kind == "train" and rules.seed is not None else None
        _read(split, rules, draw, folder)
        splits.append(split)
        if draw is not None:
            drawn.append(
                valid := replace(split, kind="valid", paths=[], report=SplitReport(), lacking={})
            )
            with _writing(valid, folder) as write:
                for words, raw in draw.chosen():
                    write(words, raw)
            splits.append(valid)
    training = [one for one in given if one.kind == "train"]
    held_out = [] if rules.keep_overlap else [one for one in given if _is_apart(one, training)]
    drawn_sources = _all_sources(drawn, rules, folder)
    is_needed = any(one.is_cleaned for one in training)
    all_sources = drawn_sources | _all_sources(held_out if is_needed else [], rules, folder)
    for split in training:
        if known := all_sources if split.is_cleaned else drawn_sources:
            moved = sum(one.report.kept for one in drawn if one.suffix == split.suffix)
            _drop_overlap(split, known, moved, rules, folder)
    return splits


def _is_apart(split: Split, training: Sequence[Split]) -> bool:
    """Whether it is held out. Giving the training text again is taken as meant."""
    if split.kind == "train":
        return False
    if again := any(all(map(same_file, one.paths, split.paths)) for one in training):
        logger.warning("--%s is the training text, so scores on it mean little", split.kind)
    return not again


@contextmanager
def _writing(split: Split, folder: Path) -> Iterator[Callable[[Sides, Sides], None]]:
    held_out = () if split.kind == "train" else split.langs
    names = [f"words/{split.name}", *(f"text/{split.name}.{lang}" for lang in held_out)]
    with ExitStack() as stack:
        files = [stack.enter_context((folder / name).open("wb")) for name in names]

        def write(words: Sides, raw: Sides) -> None:
            split.report.kept += 1
            for file, line in zip(files, ["\t".join(words), *raw], strict=False):
                file.write(f"{line}\n".encode())

        yield write


def _read(split: Split, rules: Rules, draw: Draw | None, folder: Path) -> None:
    dropped, blank = split.report.dropped, True
    processors = [
        TextProcessor(split.vocabulary, lang, source=is_source, tokenized=rules.tokenized)
        for lang, is_source in zip(split.langs, (not rules.both_ways, False), strict=False)
    ]
    alphabets = []
    if split.vocabulary.source_dictionary:
        for one, dictionary in zip(processors, split.vocabulary.indexed(), strict=False):
            one.check()
            alphabets.append(Alphabet(one, dictionary, spells_bytes=True))
    rows = (
        split.reader.pairs(split.paths, strict=split.kind == "test")
        if len(split.langs) == 2
        else zip(split.reader.sources(split.paths[0]))
    )
    if unique := split.kind == "train" and split.is_cleaned and not rules.keep_duplicates:
        dropped[DUPLICATE] = 0
    seen = Seen(folder / "words" / f"{split.name}.seen")
    with closing(seen), _writing(split, folder) as write:
        for row in progress(rows, f"reading {split.name}", "lines"):
            if row is None:
                dropped[MALFORMED] += 1
                continue
            words = [one.words(line) for one, line in zip(processors, row, strict=False)]
            if split.is_cleaned and not all(map(str.strip, words)):
                dropped[EMPTY] += 1
            elif unique and not seen.is_new(*words):
                dropped[DUPLICATE] += 1
            else:
                blank = blank and not any(words)
                write(words, row)
                for lang, alphabet, line in zip(split.langs, alphabets, row, strict=False):
                    split.lacking[lang].update(alphabet.lacks(line))
                if draw is not None and words[0]:
                    draw.offer(words, row)
    if blank and len(split.langs) == 1:
        raise DepthplugError(f"--{split.kind} {split.prefix} has no text")
    split.check_not_empty()


def _sources(split: Split, words: Sides, rules: Rules) -> Iterator[bytes]:
    return map(fingerprint, split.langs, words if rules.both_ways else words[:1])


def _all_sources(splits: Sequence[Split], rules: Rules, folder: Path) -> set[bytes]:
    rows = ((one, words) for one in splits for words in one.words(folder))
    return {key for one, words in rows for key in _sources(one, words, rules)}


def _drop_overlap(split: Split, known: set[bytes], moved: int, rules: Rules, folder: Path) -> None:
    """Of the pairs with a `known` source, `moved` have become a validation set."""
    report, path = split.report, folder / "words" / split.name
    before, report.kept = report.kept, 0
    with (kept := path.with_name("kept")).open("wb") as file:
        for words in split.words(folder):
            if known.isdisjoint(_sources(split, words, rules)):
                report.kept += 1
                file.write(("\t".join(words) + "\n").encode())
    kept.replace(path)
    report.dropped[OVERLAP] = before - report.kept - moved
    split.check_not_empty()
