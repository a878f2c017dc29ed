"""The Perl scripts of Moses, from sacremoses and the rules that it lacks."""

from collections.abc import Callable

import regex
from sacremoses import MosesPunctNormalizer, MosesTokenizer

_NON_PRINTING = regex.compile(r"\p{C}")


class PerlTokenizer(MosesTokenizer):
    """tokenizer.perl splits a full stop from a line's last word, even from an abbreviation."""

    def handles_nonbreaking_prefixes(self, text: str) -> str:
        return str(regex.sub(r"(?<=\S)\.$", " .", super().handles_nonbreaking_prefixes(text)))


def punctuation_normalizer(lang: str) -> Callable[[str], str]:
    """normalize-punctuation.perl, then remove-non-printing-char.perl."""
    normalize = MosesPunctNormalizer(lang, perl_parity=True).normalize
    return lambda text: _NON_PRINTING.sub(" ", normalize(text))
