"""The papers' corpora: their files, and the standard preparation of each."""

from dataclasses import dataclass
from typing import NamedTuple

from depthplug.corpus.cleaning import Cleaning
from depthplug.corpus.downloads.archives import Archive
from depthplug.text.pipeline import Pipeline


class Part(NamedTuple):
    """Two parallel members of an archive."""

    archive: Archive
    source: str
    target: str


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A preparation, in the order of its steps. The test set is never cleaned.

    Attributes:
        word_cleaning: of the training pairs, before the subwords.
        valid: its parts, or n for every nth training pair.
        size: BPE merges or SentencePiece types, for both languages together.
        subword_cleaning: of the training and validation pairs.
        joined: whether both languages have one dictionary.
    """

    langs: tuple[str, str]
    train: tuple[Part, ...]
    test: tuple[Part, ...]
    pipeline: Pipeline
    word_cleaning: Cleaning | None = None
    valid: tuple[Part, ...] | int
    size: int
    subword_cleaning: Cleaning | None = None
    joined: bool = True


def _part(archive: Archive, name: str, langs: tuple[str, str]) -> Part:
    """`name` has {lang}, and perhaps WMT's {role}."""
    source, target = (
        name.format(lang=lang, role=role) for lang, role in zip(langs, ("src", "ref"), strict=True)
    )
    return Part(archive, source, target)


_DE_EN, _EN_DE, _EN_FR = ("de", "en"), ("en", "de"), ("en", "fr")
_STATMT, _DATA = "https://statmt.org", "https://data.statmt.org"
_WMT18 = f"{_DATA}/wmt18/translation-task"

_TED = Archive("https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz")
_EUROPARL = Archive(f"{_STATMT}/wmt13/training-parallel-europarl-v7.tgz")
_CRAWL = Archive(f"{_STATMT}/wmt13/training-parallel-commoncrawl.tgz")
_UN = Archive(f"{_STATMT}/wmt13/training-parallel-un.tgz")
_GIGA = Archive(f"{_STATMT}/wmt10/training-giga-fren.tar")
_NEWS_9 = Archive(f"{_STATMT}/wmt14/training-parallel-nc-v9.tgz")
_NEWS_11 = Archive(f"{_DATA}/wmt16/translation-task/training-parallel-nc-v11.tgz")
_NEWS_13 = Archive(f"{_WMT18}/training-parallel-nc-v13.tgz")
_RAPID = Archive(f"{_WMT18}/rapid2016.tgz")
_DEV = Archive(f"{_WMT18}/dev.tgz")
_TEST_14 = Archive(f"{_STATMT}/wmt14/test-full.tgz", "a8cd784e006feb32ac6f3d9ec7eb389a")
_TEST_18 = Archive(f"{_WMT18}/test.tgz", "f996c245ecffea23d0006fa4c34e9064")

_TED_TESTS = "TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"
_GERMAN = (
    _part(_EUROPARL, "training/europarl-v7.de-en.{lang}", _EN_DE),
    _part(_CRAWL, "commoncrawl.de-en.{lang}", _EN_DE),
)

CORPORA = {
    "iwslt14": Corpus(
        langs=_DE_EN,
        train=(_part(_TED, "de-en/train.tags.de-en.{lang}", _DE_EN),),
        test=tuple(
            _part(_TED, f"de-en/IWSLT14.{name}.de-en.{{lang}}.xml", _DE_EN) for name in _TED_TESTS
        ),
        pipeline=Pipeline(
            tokenizer="moses-perl", split_hyphens=False, lowercase=True, subwords="bpe"
        ),
        word_cleaning=Cleaning(175, 1.5),
        valid=23,
        size=10_000,
        joined=False,
    ),
    "wmt14_en_fr": Corpus(
        langs=_EN_FR,
        train=(
            _part(_EUROPARL, "training/europarl-v7.fr-en.{lang}", _EN_FR),
            _part(_CRAWL, "commoncrawl.fr-en.{lang}", _EN_FR),
            _part(_UN, "un/undoc.2000.fr-en.{lang}", _EN_FR),
            _part(_NEWS_9, "training/news-commentary-v9.fr-en.{lang}", _EN_FR),
            _part(_GIGA, "giga-fren.release2.fixed.{lang}.gz", _EN_FR),
        ),
        test=(_part(_TEST_14, "test-full/newstest2014-fren-{role}.{lang}.sgm", _EN_FR),),
        pipeline=Pipeline(
            normalization="moses", tokenizer="moses-perl", split_hyphens=True, subwords="bpe"
        ),
        valid=1333,
        size=40_000,
        subword_cleaning=Cleaning(250, 1.5),
    ),
    "wmt16_en_de": Corpus(
        langs=_EN_DE,
        train=(
            *_GERMAN,
            _part(_NEWS_11, "training-parallel-nc-v11/news-commentary-v11.de-en.{lang}", _EN_DE),
        ),
        test=(_part(_TEST_14, "test-full/newstest2014-deen-{role}.{lang}.sgm", _EN_DE),),
        pipeline=Pipeline(tokenizer="moses-perl", split_hyphens=False, subwords="bpe"),
        word_cleaning=Cleaning(80, 9),
        valid=(_part(_DEV, "dev/newstest2013.{lang}", _EN_DE),),
        size=32_000,
    ),
    "wmt18_en_de": Corpus(
        langs=_EN_DE,
        train=(
            *_GERMAN,
            _part(_NEWS_13, "training-parallel-nc-v13/news-commentary-v13.de-en.{lang}", _EN_DE),
            _part(_RAPID, "rapid2016.de-en.{lang}", _EN_DE),
        ),
        test=(_part(_TEST_18, "test/newstest2018-ende-{role}.{lang}.sgm", _EN_DE),),
        pipeline=Pipeline(lossless=True, subwords="sentencepiece"),
        valid=(_part(_DEV, "dev/newstest2017-ende-{role}.{lang}.sgm", _EN_DE),),
        size=32_000,
        subword_cleaning=Cleaning(),
    ),
}
