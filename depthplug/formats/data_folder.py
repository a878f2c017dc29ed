"""A model's vocabulary from a folder of dictionaries, in the model's direction."""

import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.opening import is_exported, is_published, read_model
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.prompts import with_usual_prompt
from depthplug.text.running import RUNNING
from depthplug.text.vocabulary import SPECIAL_TYPES, Vocabulary, symbols


def read_vocabulary(
    checkpoint: Checkpoint, folder: Path, source_lang: str | None, target_lang: str | None
) -> Vocabulary:
    """The vocabulary in `folder`, in the checkpoint's direction.

    Languages that neither the caller nor the checkpoint names are worked out from the names of
    binarised files, and then from the sizes of the embeddings. If both directions would read the
    same dictionaries, the languages may stay `UNKNOWN_LANGUAGE`.
    """
    source, target = source_lang or checkpoint.languages[0], target_lang or checkpoint.languages[1]
    if source and target:
        return Vocabulary.read(folder, source, target)
    if not folder.is_dir():
        raise DepthplugError(f"{folder}: no such folder")
    present = sorted(path.name[5:-4] for path in folder.glob("dict.*.txt"))
    pairs = [
        pair
        for pair in permutations(present, 2)
        if source in (None, pair[0]) and target in (None, pair[1])
    ]
    for place in folder, Path(checkpoint.training_data or folder):
        binarised = _binarised_pairs(place)
        pairs = [pair for pair in pairs if pair in binarised] or pairs
    choices = [Vocabulary.read(folder, *pair) for pair in pairs]
    choices = [one for one in choices if _sizes_fit(one, checkpoint)] or choices[:1]
    if len(choices) == 1:
        return choices[0]
    if len({(one.source_dictionary, one.target_dictionary) for one in choices}) == 1:
        return replace(choices[0], source_lang=UNKNOWN_LANGUAGE, target_lang=UNKNOWN_LANGUAGE)
    raise DepthplugError(
        f"{checkpoint.path} does not record its languages, and {folder} does not tell them "
        f"(dictionaries there: {', '.join(present) or 'none'}): pass -s and -t"
    )


def is_model(path: Path) -> bool:
    """Of what `--like` names, which may be a data folder."""
    return not path.is_dir() or is_exported(path) or is_published(path)


def vocabulary_like(path: Path, source_lang: str, target_lang: str) -> Vocabulary:
    """The vocabulary of a model or of a data folder, for `prepare --like`."""
    monolingual = (path / "dict.txt").is_file()
    if not (monolingual or is_model(path)):
        return Vocabulary.read(path, source_lang, target_lang)
    model = None if monolingual else read_model(path)
    if model is not None and model.task.get("sample_break_mode") == RUNNING:
        raise DepthplugError(f"--like {path}: a published language model cannot be trained here")
    known = Vocabulary.read_monolingual(path) if model is None else model.vocabulary
    if known is None:
        raise DepthplugError(
            f"--like {path}: a stock checkpoint has no dictionaries; "
            "name the folder with its dict.*.txt and its subword model"
        )
    if known.tags is not None:
        known = with_usual_prompt(known, source_lang, target_lang)
        known.matching_pairs(source_lang, target_lang, path)
        return replace(known.spelled_out(), source_lang=source_lang, target_lang=target_lang)
    pairs = known.pairs or [f"{known.source_lang}-{known.target_lang}"]
    joined = known.source_dictionary == known.target_dictionary
    if f"{source_lang}-{target_lang}" not in pairs and not joined:
        raise DepthplugError(
            f"--like {path} translates {', '.join(pairs)} with a dictionary for each, "
            f"so it cannot serve {source_lang}-{target_lang}"
        )
    return replace(known, source_lang=source_lang, target_lang=target_lang, pairs=())


def _binarised_pairs(folder: Path) -> set[tuple[str, ...]]:
    names = (
        re.search(r"\.([^.-]+)-([^.-]+)\.[^.]+\.idx$", one.name) for one in folder.glob("*.idx")
    )
    return {match.groups() for match in names if match}


def _sizes_fit(vocabulary: Vocabulary, checkpoint: Checkpoint) -> bool:
    sides = {"encoder": vocabulary.source_dictionary, "decoder": vocabulary.target_dictionary}
    return all(
        len(checkpoint.weights.get(f"{stack}.embed_tokens.weight", ()))
        == len(symbols(dictionary)) + SPECIAL_TYPES
        for stack, dictionary in sides.items()
    )
