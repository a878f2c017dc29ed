"""A model's dictionaries and text pipeline, as plain data that a checkpoint can carry."""

import json
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError, check_format_version
from depthplug.text.dictionary import Dictionary
from depthplug.text.languages import UNKNOWN_LANGUAGE, model_language, nearest_languages
from depthplug.text.pipeline import FORMAT_VERSION, PIPELINE_FILE, Pipeline
from depthplug.text.tags import Frame, PublishedTags, Tags, read_tags, tags_record

SPECIAL_TYPES = 4  # fairseq's first indices, which a dictionary file does not list
_LISTED_PAIRS = 20
_STORED = "source_lang", "target_lang", "source_dictionary", "target_dictionary"


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """Everything between text and token indices. A dictionary is the text of its file.

    Attributes:
        pairs: of a multilingual model, such as "en-de". The two languages are one of them.
        tags: of a stock multilingual model or a published one, which has no `pairs`.
    """

    source_lang: str
    target_lang: str
    source_dictionary: str
    target_dictionary: str
    pipeline: Pipeline
    pairs: tuple[str, ...] = ()
    tags: Tags | None = None

    @property
    def offered_pairs(self) -> tuple[str, ...]:
        """Those among which a multilingual model of either kind lets one choose."""
        return self.pairs if self.tags is None else self.tags.pairs

    @property
    def frame(self) -> Frame:
        return self.tags.frame(self.source_lang, self.target_lang) if self.tags else Frame()

    @property
    def language_tokens(self) -> tuple[str, ...]:
        own = sorted({language_token(split_pair(one)[1]) for one in self.pairs})
        return tuple(own) if self.tags is None else self.tags.symbols

    def dictionaries(self) -> tuple[str, str]:
        """As the model has them: with its language tokens."""
        tokens = self.language_tokens

        def extended(text: str) -> str:
            known = set(symbols(text)) if tokens else set()
            added = "".join(f"{one} 1\n" for one in tokens if one not in known)
            return text.removesuffix("\n") + "\n" + added if added else text

        return extended(self.source_dictionary), extended(self.target_dictionary)

    def spelled_out(self) -> "Vocabulary":
        """With the symbols of any `tags` in its dictionaries, as a data folder must have them."""
        if self.tags is None:
            return self
        source, target = self.dictionaries()
        return replace(self, source_dictionary=source, target_dictionary=target)

    def indexed(self) -> tuple[Dictionary, Dictionary]:
        """Those of `dictionaries`. If they are the same, they are one object."""
        source, target = self.dictionaries()
        first = Dictionary(source, f"dict.{self.source_lang}.txt")
        name = f"dict.{self.target_lang}.txt"
        return first, first if source == target else Dictionary(target, name)

    def matching_pairs(self, source: str | None, target: str | None, origin: object) -> list[str]:
        """Those of `offered_pairs` that have these languages in any spelling, which some must."""
        sources, targets = _languages(self.offered_pairs)
        start = f"{_own_code('-s', source, sources, origin)}-" if source else ""
        end = f"-{_own_code('-t', target, targets, origin)}" if target else ""
        found = [one for one in self.offered_pairs if one.startswith(start) and one.endswith(end)]
        if not found:
            given = " ".join(
                f"-{k} {lang}" for k, lang in zip("st", (source, target), strict=True) if lang
            )
            takes_any = isinstance(self.tags, PublishedTags) and self.tags.has_prompts
            raise DepthplugError(
                f"{given}: {origin} translates only {list_pairs(self.offered_pairs)}"
                + "; if it has learned another pair, give its words with --prompt" * takes_any
            )
        return found

    def for_pair(self, pair: str) -> "Vocabulary":
        source, target = split_pair(pair)
        return replace(self, source_lang=source, target_lang=target)

    def state_dict(self) -> dict[str, Any]:
        """Strings, numbers and booleans only."""
        return {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in _STORED},
            "pipeline": self.pipeline.state_dict(),
            **({"pairs": ",".join(self.pairs)} if self.pairs else {}),
            **({"tags": json.dumps(tags_record(self.tags))} if self.tags else {}),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], origin: object) -> "Vocabulary":
        """The inverse of `state_dict`. `origin` names the file in errors."""
        try:
            check_format_version(origin, version := state["format_version"], FORMAT_VERSION)
            known = each_symbol(state["source_dictionary"], state["target_dictionary"])
            return cls(
                **{name: state[name] for name in _STORED},
                pipeline=Pipeline.from_state_dict(state["pipeline"], version, known),
                pairs=tuple(state["pairs"].split(",")) if "pairs" in state else (),
                tags=read_tags(json.loads(state["tags"])) if "tags" in state else None,
            )
        except (KeyError, TypeError) as error:
            raise DepthplugError(f"{origin}: its vocabulary is damaged ({error})") from error

    @classmethod
    def read_multilingual(cls, folder: Path, pairs: tuple[str, ...]) -> "Vocabulary":
        """Read a folder in which all source languages share a dictionary, and all targets."""
        first, *others = (cls.read(folder, *split_pair(one)) for one in pairs)
        for other in others:
            for lang, own, shared in (
                (other.source_lang, other.source_dictionary, first.source_dictionary),
                (other.target_lang, other.target_dictionary, first.target_dictionary),
            ):
                if symbols(own) != symbols(shared):
                    raise DepthplugError(
                        f"{folder}: dict.{lang}.txt is not the dictionary of {pairs[0]}, "
                        "but all pairs need the same: use `depthplug prepare --lang-pairs`"
                    )
        return replace(first, pairs=pairs)

    @classmethod
    def read_monolingual(cls, folder: Path) -> "Vocabulary":
        """Read a folder with a `dict.txt`. Both sides are its language, if a file names that."""
        text, named = read_dictionary(folder / "dict.txt"), list(folder.glob("dict.*.txt"))
        lang = named[0].name[5:-4] if len(named) == 1 else UNKNOWN_LANGUAGE
        return cls(
            source_lang=lang,
            target_lang=lang,
            source_dictionary=text,
            target_dictionary=text,
            pipeline=Pipeline.read(folder, symbols(text)),
        )

    @classmethod
    def read(
        cls, folder: Path, source_lang: str, target_lang: str, names: tuple[str, str] = ("", "")
    ) -> "Vocabulary":
        """Read a folder that `depthplug prepare` or `fairseq-preprocess` wrote.

        Args:
            names: of the dictionaries, where they are not dict.LANG.txt.
        """
        if not folder.is_dir():
            raise DepthplugError(f"{folder}: no such folder")
        source = read_dictionary(folder / (names[0] or f"dict.{source_lang}.txt"))
        target = read_dictionary(folder / (names[1] or f"dict.{target_lang}.txt"))
        return cls(
            source_lang=source_lang,
            target_lang=target_lang,
            source_dictionary=source,
            target_dictionary=source if source == target else target,  # One text is enough.
            pipeline=Pipeline.read(folder, each_symbol(source, target)),
        )

    def checksums(self) -> dict[str, int]:
        """Of what each of its files means, which a change of line ends leaves as it is."""
        steps = {name: one for name, one in asdict(self.pipeline).items() if one}
        models = [steps.pop(name, b"") for name in ("subword_model", "source_model")]
        models += (one for _, one in sorted(steps.pop("subword_models", {}).items()))
        parts = {
            f"dict.{self.source_lang}.txt": "\n".join(each_symbol(self.source_dictionary)).encode(),
            f"dict.{self.target_lang}.txt": "\n".join(each_symbol(self.target_dictionary)).encode(),
            PIPELINE_FILE: json.dumps(steps, sort_keys=True).encode(),
            "its subword model": b"".join(models).replace(b"\r\n", b"\n"),
        }
        return {name: zlib.crc32(one.replace(b"\r", b"")) for name, one in parts.items()}

    def write(self, folder: Path) -> None:
        """The inverse of `read`."""
        (folder / f"dict.{self.source_lang}.txt").write_bytes(self.source_dictionary.encode())
        (folder / f"dict.{self.target_lang}.txt").write_bytes(self.target_dictionary.encode())
        self.pipeline.write(folder)

    def with_steps(self, tokenizer: str | None, lowercase: bool) -> "Vocabulary":
        """Add the steps that a stock model's files do not record."""
        pipeline = replace(self.pipeline, lowercase=lowercase or self.pipeline.lowercase)
        if tokenizer is not None and pipeline.tokenizer is not None:
            pipeline = replace(pipeline, tokenizer=tokenizer)
        elif tokenizer is not None:
            known = symbols(self.source_dictionary) + symbols(self.target_dictionary)
            pipeline = pipeline.with_moses(tokenizer, known)
        return replace(self, pipeline=pipeline)

    def check_same_symbols(self, other: "Vocabulary", name: object, other_name: object) -> None:
        """Refuse dictionaries that would give a token another index. Counts may differ."""
        for lang, mine, theirs in (
            (self.source_lang, self.source_dictionary, other.source_dictionary),
            (self.target_lang, self.target_dictionary, other.target_dictionary),
        ):
            if symbols(mine) != symbols(theirs):
                raise DepthplugError(
                    f"the '{lang}' dictionary of {name} ({len(symbols(mine))} entries) is not the "
                    f"one in {other_name} ({len(symbols(theirs))} entries): "
                    "make data for this model with `depthplug prepare --like`"
                )


def each_symbol(*dictionaries: str) -> Iterator[str]:
    """Those in the texts of dictionary files, without fairseq's four special ones."""
    lines = (found[0] for text in dictionaries for found in re.finditer(".+", text))
    return (line.rsplit(" ", 1)[0] for line in lines)


def symbols(dictionary: str) -> list[str]:
    return list(each_symbol(dictionary))


@lru_cache(maxsize=8)
def _languages(pairs: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """Those of the sources, and those of the targets. NLLB has 40,000 pairs."""
    sides = list(map(split_pair, pairs))
    return {one for one, _ in sides}, {one for _, one in sides}


def _own_code(option: str, lang: str, known: Collection[str], origin: object) -> str:
    """A model that does not record a language takes any. So does one of many sources."""
    if lang in known or (len(known) == 1 and {UNKNOWN_LANGUAGE, "mul"} & {*known}):
        return lang if lang in known else next(iter(known))
    if (found := model_language(lang, known)) is None and len(known) > _LISTED_PAIRS:
        nearest = ", ".join(nearest_languages(lang, known))
        raise DepthplugError(
            f"{option} {lang} is none of the {len(known)} languages of {origin}: "
            f"the nearest are {nearest}"
        )
    return found or lang


def language_token(lang: str) -> str:
    """As fairseq's multilingual tasks spell it."""
    return f"__{lang}__"


def split_pair(pair: str) -> tuple[str, str]:
    source, target = pair.split("-")
    return source, target


def list_pairs(pairs: tuple[str, ...]) -> str:
    """For a message."""
    more = len(pairs) - _LISTED_PAIRS
    return ", ".join(pairs[:_LISTED_PAIRS]) + f" and {more} more" * (more > 0)


def parse_pairs(text: str) -> tuple[str, ...]:
    """The value of --lang-pairs."""
    pairs = tuple(one.strip() for one in text.split(","))
    for pair in pairs:
        # fairseq finds a pair by splitting file names at "." and "-".
        if not re.fullmatch(r"(\w+)-(?!\1$)\w+", pair):
            raise DepthplugError(
                f"--lang-pairs {text}: '{pair}' is not two different languages, as in en-pt_BR"
            )
        if pairs.count(pair) > 1:
            raise DepthplugError(f"--lang-pairs {text}: {pair} is there twice")
    return pairs


def binarised_pairs(data: Path) -> tuple[str, ...]:
    """Those of a folder's training data."""
    return tuple(sorted({one.name.split(".")[1] for one in data.glob("train.*-*.*.idx")}))


def language_pair(data: Path) -> tuple[str, str]:
    """That of a folder's binarised training data."""
    if len(pairs := binarised_pairs(data)) != 1:
        raise DepthplugError(f"{data} must hold binarised training data of one language pair")
    return split_pair(pairs[0])


def read_dictionary(path: Path) -> str:
    if not path.is_file():
        present = ", ".join(sorted(found.name for found in path.parent.glob("dict*.txt")))
        raise DepthplugError(f"{path}: no such file (dictionaries there: {present or 'none'})")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DepthplugError(f"{path}: a dictionary must be UTF-8 text") from error
