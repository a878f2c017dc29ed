"""fairseq dictionaries from the text that a `Vocabulary` holds."""

import io

from fairseq.data import Dictionary

from depthplug.text.vocabulary import Vocabulary


def build_dictionaries(
    vocabulary: Vocabulary, kind: type[Dictionary] = Dictionary
) -> tuple[Dictionary, Dictionary]:
    """The source and the target dictionary."""
    vocabulary.indexed()  # Its errors are of one line.
    source, target = (kind.load(io.StringIO(one)) for one in vocabulary.dictionaries())
    return source, target
