"""A model's dictionaries and text pipeline, as plain data that a checkpoint can carry."""

import base64
import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError, check_format_version

FORMAT_VERSION = 1
SPECIAL_TYPES = 4  # fairseq's first indices, which a dictionary file does not list
TOKENIZERS = "moses", "moses-perl"
UNKNOWN_LANGUAGE = "und"
PIPELINE_FILE = "pipeline.json"
SUBWORD_FILES = {"sentencepiece": "sentencepiece.model", "bpe": "bpecodes"}


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The steps from raw text to dictionary symbols, in order."""

    normalization: str = "NFC"  # or "moses", which also normalises punctuation
    tokenizer: str | None = None  # or one of TOKENIZERS
    split_hyphens: bool | None = None  # Moses' "@-@"; None leaves it to the dictionary to show
    lowercase: bool = False
    subwords: str | None = None  # or a key of SUBWORD_FILES
    subword_model: bytes = b""


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """Everything between text and token indices. A dictionary is the text of its file.

    Attributes:
        pairs: of a multilingual model, such as "en-de". The two languages are one of them.
    """

    source_lang: str
    target_lang: str
    source_dictionary: str
    target_dictionary: str
    pipeline: Pipeline
    pairs: tuple[str, ...] = ()

    def dictionaries(self) -> tuple[str, str]:
        """As the model has them: with a token for each target language of its `pairs`."""
        tokens = sorted({language_token(split_pair(one)[1]) for one in self.pairs})

        def extended(text: str) -> str:
            known = set(symbols(text)) if tokens else set()
            added = "".join(f"{one} 1\n" for one in tokens if one not in known)
            return text.removesuffix("\n") + "\n" + added if added else text

        return extended(self.source_dictionary), extended(self.target_dictionary)

    def matching_pairs(self, source: str | None, target: str | None, origin: object) -> list[str]:
        """Those of `pairs` that have the given languages, which some must."""
        found = [
            one
            for one in self.pairs
            if source in (None, split_pair(one)[0]) and target in (None, split_pair(one)[1])
        ]
        if not found:
            given = " ".join(
                f"-{k} {lang}" for k, lang in zip("st", (source, target), strict=True) if lang
            )
            raise DepthplugError(f"{given}: {origin} translates only {', '.join(self.pairs)}")
        return found

    def for_pair(self, pair: str) -> "Vocabulary":
        source, target = split_pair(pair)
        return replace(self, source_lang=source, target_lang=target)

    def state_dict(self) -> dict[str, Any]:
        """Strings, numbers and booleans only."""
        state = asdict(self)
        state["pipeline"]["subword_model"] = base64.b64encode(self.pipeline.subword_model).decode()
        if pairs := state.pop("pairs"):
            state["pairs"] = ",".join(pairs)
        return {"format_version": FORMAT_VERSION, **state}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], origin: object) -> "Vocabulary":
        """The inverse of `state_dict`. `origin` names the file in errors."""
        try:
            fields = _versioned(state, origin)
            steps = fields.pop("pipeline")
            fields["pairs"] = tuple(fields["pairs"].split(",")) if "pairs" in fields else ()
            model = base64.b64decode(steps["subword_model"])
            return cls(**fields, pipeline=Pipeline(**{**steps, "subword_model": model}))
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
        text, named = _read_dictionary(folder / "dict.txt"), list(folder.glob("dict.*.txt"))
        lang = named[0].name[5:-4] if len(named) == 1 else UNKNOWN_LANGUAGE
        return cls(
            source_lang=lang,
            target_lang=lang,
            source_dictionary=text,
            target_dictionary=text,
            pipeline=_read_pipeline(folder),
        )

    @classmethod
    def read(cls, folder: Path, source_lang: str, target_lang: str) -> "Vocabulary":
        """Read a folder that `depthplug prepare` or `fairseq-preprocess` wrote."""
        if not folder.is_dir():
            raise DepthplugError(f"{folder}: no such folder")
        return cls(
            source_lang=source_lang,
            target_lang=target_lang,
            source_dictionary=_read_dictionary(folder / f"dict.{source_lang}.txt"),
            target_dictionary=_read_dictionary(folder / f"dict.{target_lang}.txt"),
            pipeline=_read_pipeline(folder),
        )

    def write(self, folder: Path) -> None:
        """The inverse of `read`."""
        (folder / f"dict.{self.source_lang}.txt").write_bytes(self.source_dictionary.encode())
        (folder / f"dict.{self.target_lang}.txt").write_bytes(self.target_dictionary.encode())
        steps = asdict(self.pipeline)
        model = steps.pop("subword_model")
        if self.pipeline.subwords is not None:
            (folder / SUBWORD_FILES[self.pipeline.subwords]).write_bytes(model)
        record = {"format_version": FORMAT_VERSION, **steps}
        (folder / PIPELINE_FILE).write_text(json.dumps(record, indent=2) + "\n")

    def with_steps(self, tokenizer: str | None, lowercase: bool) -> "Vocabulary":
        """Add the steps that a stock model's files do not record."""
        pipeline = replace(
            self.pipeline,
            tokenizer=tokenizer or self.pipeline.tokenizer,
            lowercase=lowercase or self.pipeline.lowercase,
        )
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


def symbols(dictionary: str) -> list[str]:
    """The symbols in the text of a dictionary file, without fairseq's four special ones."""
    return [line.rsplit(" ", 1)[0] for line in dictionary.split("\n") if line]


def language_token(lang: str) -> str:
    """As fairseq's multilingual tasks spell it."""
    return f"__{lang}__"


def split_pair(pair: str) -> tuple[str, str]:
    source, target = pair.split("-")
    return source, target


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


def _versioned(record: dict[str, Any], origin: object) -> dict[str, Any]:
    fields = dict(record)
    check_format_version(origin, fields.pop("format_version"), FORMAT_VERSION)
    return fields


def _read_dictionary(path: Path) -> str:
    if not path.is_file():
        present = ", ".join(sorted(found.name for found in path.parent.glob("dict*.txt")))
        raise DepthplugError(f"{path}: no such file (dictionaries there: {present or 'none'})")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DepthplugError(f"{path}: a dictionary must be UTF-8 text") from error


def _read_pipeline(folder: Path) -> Pipeline:
    path = folder / PIPELINE_FILE
    if path.is_file():
        try:
            pipeline = Pipeline(**_versioned(json.loads(path.read_bytes()), path))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise DepthplugError(f"{path} is damaged ({error})") from error
    else:
        present = [kind for kind, name in SUBWORD_FILES.items() if (folder / name).is_file()]
        if len(present) > 1:
            names = " and ".join(SUBWORD_FILES.values())
            raise DepthplugError(f"{folder} holds both {names}: keep the one that the model uses")
        pipeline = Pipeline(subwords=present[0] if present else None)
    if pipeline.subwords is None:
        return pipeline
    model = folder / SUBWORD_FILES.get(pipeline.subwords, pipeline.subwords)
    if not model.is_file():
        raise DepthplugError(f"{model}: no such file, though {path} asks for it")
    return replace(pipeline, subword_model=model.read_bytes())
