"""The vocabularies of fairseq's own releases, from the files that each is published with."""

import json
import re
from itertools import product
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.formats import fairseq_tasks as tasks
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.fairseq_config import is_bart
from depthplug.nn.model_config import STACKS, ModelConfig
from depthplug.nn.traits import Traits
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.pipeline import INDIC, Pipeline
from depthplug.text.subwords import byte_level
from depthplug.text.tags import SOURCE, TAGS_LAST, TARGET, Frame, PublishedTags
from depthplug.text.vocabulary import (
    SPECIAL_TYPES,
    Vocabulary,
    read_dictionary,
    split_pair,
    symbols,
)

_ENGLISH = "eng_Latn"
_DEVANAGARI = re.compile("[\u0900-\u097f]")


def release_vocabulary(checkpoint: Checkpoint, folder: Path) -> Vocabulary | None:
    """None for a stock checkpoint whose sentences get no tokens around them."""
    task = tasks.task_name(checkpoint.task, checkpoint.path)
    if not folder.is_dir():
        raise DepthplugError(f"{folder}: no such folder")
    if task == tasks.MULTILINGUAL:
        return tasks.read_multilingual(checkpoint.task, folder)
    if task in tasks.OF_MBART:
        return _mbart(checkpoint, folder, task)
    if task == tasks.OF_BART or is_bart(checkpoint.architecture):
        return _bart(checkpoint, folder, task)
    return _indictrans(folder) if checkpoint.languages == ("SRC", "TGT") else None


def release_traits(options: ModelConfig, vocabulary: Vocabulary) -> Traits:
    """Only LayerDrop has trained such a model for fewer layers. BART takes a line whole."""
    stacks = {name: options.stack(name) for name in STACKS}
    depths = {name: (one.layers,) for name, one in stacks.items() if not one.layerdrop}
    translates = vocabulary.target_lang != UNKNOWN_LANGUAGE
    return Traits({} if translates else {"split_sentences": False}, depths)


def _of(source: str, target: str, pipeline: Pipeline, tags: PublishedTags) -> Vocabulary:
    langs = split_pair(tags.pairs[0])
    return Vocabulary(
        source_lang=langs[0],
        target_lang=langs[1],
        source_dictionary=source,
        target_dictionary=target,
        pipeline=pipeline,
        tags=tags,
    )


def _dictionary(checkpoint: Checkpoint, folder: Path, added: list[str]) -> str:
    """That of both sides. Fine-tuning may have dropped <mask>, which comes last."""
    langs = [one for one in checkpoint.languages if one] or ["source"]
    text = read_dictionary(folder / tasks.dictionary_name(folder, None, langs))
    known, size = {*symbols(text)}, len(checkpoint.weights["encoder.embed_tokens.weight"])
    added = [one for one in added if one not in known]
    added += ["<mask>"] * (size > SPECIAL_TYPES + len(known) + len(added))
    return text.removesuffix("\n") + "\n" + "".join(f"{one} 1\n" for one in added)


def _mbart(checkpoint: Checkpoint, folder: Path, task: str) -> Vocabulary:
    flags, (source, target) = checkpoint.task, checkpoint.languages
    if not flags.get("langs") or not flags.get("add_lang_token", True):
        raise DepthplugError(f"{checkpoint.path} was trained by {task} without language tokens")
    tokens = {one: (f"[{one}]",) for one in tasks.listed_values(flags["langs"])}
    text = _dictionary(checkpoint, folder, [one for (one,) in tokens.values()])
    first = ("<s>",) * bool(flags.get("prepend_bos"))
    layout = TAGS_LAST._replace(source_prefix=first, target_prefix=first)
    pairs = (f"{source}-{target}",) if source and target else ()
    tags = PublishedTags(listed=pairs, layout=layout, tokens=tokens)
    return _of(text, text, Pipeline.read(folder, symbols(text)), tags)


def _bart(checkpoint: Checkpoint, folder: Path, task: str) -> Vocabulary | None:
    """Its dictionary holds the numbers of GPT-2's subwords, which here become the subwords."""
    text = _dictionary(checkpoint, folder, [])
    if not all(map(str.isdecimal, symbols(text)[:100])):
        if task == tasks.OF_BART:
            raise DepthplugError(f"{checkpoint.path}: --task {task} is read only with GPT-2's BPE")
        return None
    files = folder / "encoder.json", folder / "vocab.bpe"
    if not all(map(Path.is_file, files)):
        raise DepthplugError(f"{folder} needs GPT-2's encoder.json and vocab.bpe for this model")
    try:
        indices = json.loads(files[0].read_bytes())
        model = byte_level(indices, files[1].read_bytes())
    except Exception as error:  # The library raises no narrower one.
        raise DepthplugError(f"{folder}: encoder.json or vocab.bpe is damaged") from error
    names = {str(index): one for one, index in indices.items()}
    text = "".join(f"{names.get(one, one)} 1\n" for one in symbols(text))
    tags = PublishedTags.without_languages(Frame(source_prefix=("<s>",), target_prefix=("<s>",)))
    return _of(text, text, Pipeline(subwords="tokenizers", subword_model=model), tags)


def _indictrans(folder: Path) -> Vocabulary | None:
    """IndicTrans2 has three models: English to Indic, Indic to English, and Indic to Indic."""
    folder = folder.parent if folder.name == "final_bin" else folder
    if not (folder / "final_bin").is_dir():
        return None
    sides = [read_dictionary(folder / f"final_bin/dict.{one}.txt") for one in ("SRC", "TGT")]
    langs = [one for one in symbols(sides[0]) if re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", one)]
    indic = sorted({*langs} - {_ENGLISH})

    def languages(dictionary: str) -> list[str]:
        common = symbols(dictionary)[:1000]
        is_indic = sum(map(bool, map(_DEVANAGARI.search, common))) > len(common) / 5
        return indic if is_indic else [_ENGLISH]

    if not (pairs := tuple(f"{a}-{b}" for a, b in product(*map(languages, sides)) if a != b)):
        raise DepthplugError(f"{folder}/final_bin/dict.SRC.txt has no languages of IndicTrans2")
    source, target = ((folder / f"vocab/model.{one}").read_bytes() for one in ("SRC", "TGT"))
    pipeline = Pipeline(
        tokenizer=INDIC, subwords="sentencepiece", subword_model=target, source_model=source
    )
    layout, tokens = Frame(source_prefix=(SOURCE, TARGET)), {one: (one,) for one in langs}
    return _of(
        sides[0], sides[1], pipeline, PublishedTags(listed=pairs, layout=layout, tokens=tokens)
    )
