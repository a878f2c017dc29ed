"""The steps from raw text to dictionary symbols, as plain data that a folder or a model records."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.base.records import stored_record

FORMAT_VERSION = 2
TOKENIZERS = "moses", "moses-perl"
INDIC = "indictrans"
PIPELINE_FILE = "pipeline.json"
# The name of the subword model of all languages, and of one language's own.
SUBWORD_FILES = {
    "sentencepiece": "sentencepiece.model",
    "bpe": "bpecodes",
    "tokenizers": "tokenizer.json",
}
OWN_SUBWORD_FILES = {"sentencepiece": "sentencepiece.{}.model", "bpe": "bpecodes.{}"}
_SOURCE_FILE = "source.subwords"
_USUAL_NAMES = {
    "sentencepiece": r"(spm|sentence)[\w.-]*\.model|flores200\w*spm(\.model)?",
    "bpe": r"(bpe[._-]?)?codes?([._-][\w.-]+)?",
}
_NAMES_AFTER_LANGUAGE = {"sentencepiece": r"\.(\w+\.)?(model|spm)", "bpe": r"[._-]?(bpe\.?)?codes?"}


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The steps, in order.

    Attributes:
        lossless: whether the text rules are those of a new subword model. A target then keeps its
            special spaces, a source loses what only shapes a word, and Moses takes a language's
            code in any spelling and leaves its own tokens alone.
        normalization: "NFC", or "moses", which also normalises punctuation.
        tokenizer: one of `TOKENIZERS`, or `INDIC`.
        split_hyphens, escape: whether Moses writes "@-@" and "&apos;".
        subwords: a key of `SUBWORD_FILES`.
        subword_model: that of every language which `subword_models` does not name.
        source_model: that of a source in any language, if it has its own.
        added: tokens that were added to a SentencePiece model, and are found in the text whole.
    """

    lossless: bool = False
    normalization: str = "NFC"
    tokenizer: str | None = None
    split_hyphens: bool = False
    escape: bool = True
    lowercase: bool = False
    subwords: str | None = None
    subword_model: bytes = b""
    subword_models: Mapping[str, bytes] = field(default_factory=dict, hash=False)
    source_model: bytes = b""
    added: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "added", tuple(self.added))

    def _steps(self) -> dict[str, Any]:
        """Without `added` if there are none, so that earlier releases can read them."""
        return {name: one for name, one in asdict(self).items() if one or name != "added"}

    @property
    def is_empty(self) -> bool:
        return not (self.tokenizer or self.lowercase or self.subwords)

    def with_moses(self, tokenizer: str, symbols: Collection[str]) -> "Pipeline":
        """For a model that records no tokeniser, whose `symbols` alone can show its settings."""
        has_escapes = any("&apos" in one or "&quot" in one for one in symbols)
        return replace(
            self,
            tokenizer=tokenizer,
            split_hyphens=_has_split_hyphens(symbols),
            escape=has_escapes or not _has_quotes(symbols),
        )

    def state_dict(self) -> dict[str, Any]:
        """Strings and booleans only."""
        return {
            **self._steps(),
            "subword_model": _as_text(self.subword_model),
            "source_model": _as_text(self.source_model),
            "subword_models": {lang: _as_text(one) for lang, one in self.subword_models.items()},
        }

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], version: int, symbols: Iterable[str]
    ) -> "Pipeline":
        """The inverse of `state_dict`. `symbols` are those of both dictionaries."""
        own = state.get("subword_models", {})
        return replace(
            cls(**_migrated(state, version, symbols)),
            subword_model=base64.b64decode(state["subword_model"]),
            source_model=base64.b64decode(state.get("source_model", "")),
            subword_models={lang: base64.b64decode(one) for lang, one in own.items()},
        )

    def write(self, folder: Path) -> None:
        steps = self._steps()
        model, own = steps.pop("subword_model"), steps.pop("subword_models")
        if of_source := steps.pop("source_model"):
            (folder / _SOURCE_FILE).write_bytes(of_source)
            steps["source_model"] = _SOURCE_FILE
        if self.subwords is not None:
            if model:
                (folder / SUBWORD_FILES[self.subwords]).write_bytes(model)
            for lang, one in own.items():
                (folder / OWN_SUBWORD_FILES[self.subwords].format(lang)).write_bytes(one)
        record = {"format_version": FORMAT_VERSION, **steps}
        (folder / PIPELINE_FILE).write_text(json.dumps(record, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path, symbols: Iterable[str]) -> "Pipeline":
        """The inverse of `write`. Without a `PIPELINE_FILE`, a subword model is the only step."""
        path = folder / PIPELINE_FILE
        found = {x: files for x in OWN_SUBWORD_FILES if (files := subword_files(folder, x))}
        if path.is_file():
            with stored_record(path, FORMAT_VERSION) as steps:
                if "source_model" in steps:
                    steps["source_model"] = (folder / _SOURCE_FILE).read_bytes()
                pipeline = cls(**_migrated(steps, steps.pop("format_version"), symbols))
            if (whole := folder / SUBWORD_FILES["tokenizers"]).is_file():
                found["tokenizers"] = {"": whole}
        else:
            kinds = [kind for kind in found if (folder / SUBWORD_FILES[kind]).is_file()] or [*found]
            if len(kinds) > 1:
                names = " and ".join(min(files.values()).name for files in found.values())
                raise DepthplugError(
                    f"{folder} holds both {names}: keep the one that the model uses"
                )
            pipeline = cls(subwords=kinds[0] if kinds else None)
        if pipeline.subwords is None:
            return pipeline
        if pipeline.subwords not in found:
            model = folder / SUBWORD_FILES.get(pipeline.subwords, pipeline.subwords)
            raise DepthplugError(f"{model}: no such file, though {path} asks for it")
        models = {lang: one.read_bytes() for lang, one in found[pipeline.subwords].items()}
        return replace(pipeline, subword_model=models.pop("", b""), subword_models=models)


def subword_files(folder: Path, kind: str) -> dict[str, Path]:
    """A folder's subword models of one kind, by language. That of all languages has the key ""."""
    langs = {one.name[5:-4] for one in folder.glob("dict.*.txt")}
    found: dict[str, list[Path]] = {}
    for path in filter(Path.is_file, folder.iterdir()):
        if re.fullmatch(_USUAL_NAMES[kind], path.name):
            named = langs & {*path.name.split("."), *re.split(r"[._-]", path.name)}
            found.setdefault(named.pop() if len(named) == 1 else "", []).append(path)
            continue
        for lang in langs:
            if re.fullmatch(re.escape(lang) + _NAMES_AFTER_LANGUAGE[kind], path.name):
                found.setdefault(lang, []).append(path)
    for lang, paths in found.items():
        ours = folder / (OWN_SUBWORD_FILES[kind].format(lang) if lang else SUBWORD_FILES[kind])
        found[lang] = [ours] if ours in paths else paths
    return {lang: paths[0] for lang, paths in found.items() if len(paths) == 1}


def _migrated(steps: dict[str, Any], version: int, symbols: Iterable[str]) -> dict[str, Any]:
    """Format 1 left Moses' settings to the dictionary, unless it had made that itself."""
    if version > 1 or steps.get("split_hyphens") is not None:
        return steps
    if steps.get("tokenizer") is None:
        return {**steps, "split_hyphens": False}
    symbols = list(symbols)
    shown = {"split_hyphens": _has_split_hyphens(symbols), "escape": not _has_quotes(symbols)}
    return {**steps, **shown}


def _has_split_hyphens(symbols: Collection[str]) -> bool:
    return any("@-@" in one for one in symbols)


def _has_quotes(symbols: Collection[str]) -> bool:
    return any("'" in one or '"' in one for one in symbols)


def _as_text(model: bytes) -> str:
    return base64.b64encode(model).decode()
