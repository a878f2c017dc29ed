"""What the task that trained a stock checkpoint did to its text."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.text.tags import LanguageTags
from depthplug.text.vocabulary import Vocabulary, split_pair, symbols

MULTILINGUAL = "translation_multi_simple_epoch"
OF_BART, OF_MBART = "denoising", ("translation_from_pretrained_bart", "multilingual_denoising")
WITHOUT_TAGS = "translation", "depth_translation", "depth_multilingual_translation"
_DATA_TAGS = "<MINED_DATA>", "<MMT_BT_DATA>", "<SMT_BT_DATA>"  # NLLB's, which only training uses
_STYLES = {"multilingual": "__{}__", "mbart": "[{}]"}


def task_name(flags: Mapping[str, Any], origin: object) -> str:
    """Refuse a task whose changes to the text are not known here."""
    name = str(flags.get("_name") or flags.get("task") or "translation")
    if name not in (*WITHOUT_TAGS, MULTILINGUAL, OF_BART, *OF_MBART):
        raise DepthplugError(
            f"{origin} was trained with --task {name}, which may add tokens of its own: of "
            f"fairseq's tasks, depthplug reads translation, {MULTILINGUAL} and those of BART"
        )
    return name


def read_multilingual(flags: Mapping[str, Any], folder: Path) -> Vocabulary:
    """That of a `MULTILINGUAL` checkpoint, at its first pair. `flags` are flat."""
    if not folder.is_dir():
        raise DepthplugError(f"{folder}: no such folder")
    trained = [split_pair(one) for one in listed_values(flags["lang_pairs"])]
    sides = [sorted(set(one)) for one in zip(*trained, strict=True)]
    names = [
        dictionary_name(folder, flags.get("fixed_dictionary") or flags.get(key), langs)
        for key, langs in zip(("source_dict", "target_dict"), sides, strict=True)
    ]
    vocabulary = Vocabulary.read(folder, *trained[0], (names[0], names[1]))
    style = _STYLES[flags.get("lang_tok_style", "multilingual")]
    langs = sorted({*sides[0], *sides[1]})
    if flags.get("langs"):
        langs = listed_values(flags["langs"])
    elif listed := flags.get("lang_dict"):
        if path := next(filter(Path.is_file, [folder / Path(listed).name, Path(listed)]), None):
            langs = path.read_text("utf-8-sig").split()
        elif not set(map(style.format, langs)) <= set(symbols(vocabulary.target_dictionary)):
            raise DepthplugError(
                f"{folder} lacks {Path(listed).name}, the --lang-dict that gives the order of "
                "this model's language tokens"
            )
    added = [
        style.format(lang + next((f"_{x}" for x in ("dae", "mined") if spec.endswith(x)), ""))
        for spec, lang in product(listed_values(flags.get("langtoks_specs", "main")), langs)
    ]
    added += ["<mask>"] * (style == _STYLES["mbart"] or "extra_data_mono_dae" in flags)
    added += _DATA_TAGS * bool(flags.get("add_data_source_prefix_tags"))
    on_source, on_target = flags.get("langtoks_main") or (
        flags.get("encoder_langtok"),
        flags.get("decoder_langtok"),
    )
    tags = LanguageTags(
        pairs=tuple(f"{a}-{b}" for a, b in product(*sides) if a != b or (a, b) in trained),
        symbols=tuple(dict.fromkeys(added)),
        style=style,
        on_source=on_source,
        on_target=bool(on_target),
        replace_ends=bool(flags.get("lang_tok_replacing_bos_eos")),
    )
    return replace(vocabulary, tags=tags)


def listed_values(value: Any) -> list[str]:
    return [one.strip() for one in (value.split(",") if isinstance(value, str) else value)]


def dictionary_name(folder: Path, recorded: str | None, langs: list[str]) -> str:
    """All languages of a side share their dictionary. Each release names its own differently."""
    names = [Path(recorded).name] if recorded else []
    names += [f"dict.{lang}.txt" for lang in langs]
    names += [one.name for one in sorted(folder.glob("model_dict*.txt"))]
    names += ["dictionary.txt", "dict.txt"]
    return next((one for one in names if (folder / one).is_file()), names[0])
