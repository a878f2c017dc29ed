"""The Perl scripts of Moses, from sacremoses and the rules that it lacks."""

from collections.abc import Callable

import regex
from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

from depthplug.base.errors import check_choice
from depthplug.text.languages import base_language
from depthplug.text.pipeline import TOKENIZERS, Pipeline

_NON_PRINTING = regex.compile(r"\p{C}")
_OWN_TOKEN = regex.compile(
    r"(?<!\S)(@-@|&(?:amp|quot|lt|gt|#91|#93|#124);|[\w.]*&apos;[\w.]*)(?!\S)"
)


class PerlTokenizer(MosesTokenizer):
    """tokenizer.perl splits a full stop from a line's last word, even from an abbreviation."""

    def handles_nonbreaking_prefixes(self, text: str) -> str:
        return str(regex.sub(r"(?<=\S)\.$", " .", super().handles_nonbreaking_prefixes(text)))


class Moses:
    """The tokeniser of a pipeline that has one, for one language."""

    def __init__(self, pipeline: Pipeline, lang: str) -> None:
        check_choice("tokenizer", pipeline.tokenizer, TOKENIZERS)
        lang = base_language(lang) if pipeline.lossless else lang
        self._pipeline = pipeline
        self._tokenizer = (MosesTokenizer if pipeline.tokenizer == "moses" else PerlTokenizer)(lang)
        self._detokenizer = MosesDetokenizer(lang)

    def tokenize(self, text: str) -> str:
        parts = _OWN_TOKEN.split(text) if self._pipeline.lossless else [text]
        parts[1::2] = map(self.escape_once, parts[1::2])
        parts[::2] = map(self._tokenize, parts[::2])
        return " ".join(filter(None, parts))

    def _tokenize(self, text: str) -> str:
        hyphens, escape = self._pipeline.split_hyphens, self._pipeline.escape
        options = {"aggressive_dash_splits": hyphens, "escape": escape, "return_str": True}
        return str(self._tokenizer.tokenize(text, **options))

    def escape_once(self, tokenized: str) -> str:
        """Tokenised text, escaped or not, as the pipeline has it."""
        plain = str(self._detokenizer.unescape_xml(tokenized))
        return str(self._tokenizer.escape_xml(plain)) if self._pipeline.escape else plain

    def detokenize(self, text: str) -> str:
        return str(self._detokenizer.detokenize(text.split()))


def punctuation_normalizer(lang: str) -> Callable[[str], str]:
    """normalize-punctuation.perl, then remove-non-printing-char.perl."""
    normalize = MosesPunctNormalizer(lang, perl_parity=True).normalize
    return lambda text: _NON_PRINTING.sub(" ", normalize(text))
