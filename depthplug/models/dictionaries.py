"""fairseq dictionaries from the text that a `Vocabulary` holds."""

import io

from fairseq.data import Dictionary

from depthplug.base.errors import DepthplugError
from depthplug.text.vocabulary import Vocabulary


def build_dictionaries(
    vocabulary: Vocabulary, kind: type[Dictionary] = Dictionary
) -> tuple[Dictionary, Dictionary]:
    """The source and the target dictionary."""
    source, target = vocabulary.dictionaries()
    return _parse(kind, source, vocabulary.source_lang), _parse(
        kind, target, vocabulary.target_lang
    )


def _parse(kind: type[Dictionary], text: str, lang: str) -> Dictionary:
    try:
        return kind.load(io.StringIO(text))
    except (ValueError, RuntimeError) as error:
        reason = " ".join(str(error).split(". ")[0].split())
        raise DepthplugError(f"dict.{lang}.txt is not a fairseq dictionary: {reason}") from error
