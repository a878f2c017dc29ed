"""IndicTrans2's text steps. Its model reads and writes most scripts of India as Devanagari."""

import unicodedata

import regex
from sacremoses import MosesPunctNormalizer

from depthplug.base.errors import DepthplugError
from depthplug.text.moses import Moses
from depthplug.text.pipeline import Pipeline

_BY_SCRIPT = {
    **{"Beng": "bn", "Deva": "hi", "Gujr": "gu", "Guru": "pa", "Knda": "kn", "Mlym": "ml"},
    **{"Orya": "or", "Taml": "ta", "Telu": "te"},
}
"""The library's language for each script that it maps to Devanagari."""
_OWN_RULES = {"asm": "as", "mar": "mr", "npi": "ne", "gom": "kK"}
_SPACED_VIRAMA = " \u094d "


def _plain(text: str) -> str:
    """With ASCII's digits for those of any script, and one full stop for a run of them."""
    text = regex.sub(r"[^\D0-9]", lambda digit: str(unicodedata.decimal(digit[0])), text)
    return str(regex.sub(r"\.{2,}", ".", text))


class IndicText:
    """It has the methods of `Moses`, for a language such as ben_Beng."""

    def __init__(self, lang: str) -> None:
        name, _, self._script = lang.partition("_")
        self._moses = Moses(Pipeline(tokenizer="moses", escape=False), "en")
        self._punctuation = MosesPunctNormalizer("en", perl_parity=True).normalize
        self._is_mapped = self._script in _BY_SCRIPT
        other = "ur" if self._script == "Arab" else "hi"
        self._lang = _OWN_RULES.get(name) or _BY_SCRIPT.get(self._script, other)
        try:
            from indicnlp.normalize.indic_normalize import BaseNormalizer, IndicNormalizerFactory
            from indicnlp.tokenize import indic_detokenize, indic_tokenize
            from indicnlp.transliterate.unicode_transliterate import UnicodeIndicTransliterator
        except ModuleNotFoundError as error:
            raise DepthplugError("IndicTrans2 needs `pip install depthplug[indic]`") from error
        # The library's rules for Urdu would need TensorFlow.
        own = IndicNormalizerFactory().get_normalizer(self._lang) if self._is_mapped else None
        self._normalize = (own or BaseNormalizer("hi")).normalize
        self._split = indic_tokenize.trivial_tokenize
        self._join = indic_detokenize.trivial_detokenize
        self._mapped = UnicodeIndicTransliterator.transliterate

    def tokenize(self, text: str) -> str:
        text = _plain(self._punctuation(text))
        if self._script == "Latn":
            return self._moses.tokenize(text)
        text = " ".join(self._split(self._normalize(text), self._lang))
        if self._is_mapped:
            return str(self._mapped(text, self._lang, "hi")).replace(_SPACED_VIRAMA, "\u094d")
        return text

    def escape_once(self, tokenized: str) -> str:
        return tokenized

    def detokenize(self, text: str) -> str:
        if self._script == "Latn":
            return self._moses.detokenize(text)
        if self._script == "Arab":
            for mark in "\u061f\u06d4\u060c":
                text = text.replace(f" {mark}", mark)
            text = text.replace("\u066e\u06ea", "\u0620")  # Kashmiri's palatal yeh
        elif self._is_mapped:
            text = self._mapped(text, "hi", self._lang).replace(
                "\u0b2f\u0b3c", "\u0b5f"
            )  # Odia's yya
        return str(self._join(text, "hi" if self._script == "Arab" else self._lang))
