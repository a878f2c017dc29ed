"""A model's languages under the codes that clients use."""

from collections import Counter

from depthplug.base.errors import DepthplugError
from depthplug.serving.protocol import Language
from depthplug.text.languages import base_language, language_name, model_language
from depthplug.text.vocabulary import split_pair
from depthplug.translator.api import Translator


class Languages:
    """A code is the plain one, such as de for deu_Latn, unless the model has two such languages."""

    def __init__(self, translator: Translator) -> None:
        self._translator, vocabulary = translator, translator.vocabulary
        pairs = [(vocabulary.source_lang, vocabulary.target_lang)]
        if not translator.has_pair:
            pairs = list(map(split_pair, vocabulary.offered_pairs))
        plain = {one: base_language(one) for one in dict.fromkeys(x for xs in pairs for x in xs)}
        uses = Counter(plain.values())
        self.codes = {one: code if uses[code] == 1 else one for one, code in plain.items()}
        self._own = {code: one for one, code in self.codes.items()}
        listed = {
            one: Language(code=x, name=language_name(one), targets=[])
            for one, x in self.codes.items()
        }
        for source, target in pairs:
            listed[source].targets.append(self.codes[target])
        self.listed, self.first = list(listed.values()), pairs[0]

    def translator(self, source: str, target: str | None) -> Translator:
        """One that was loaded for a pair serves no other."""
        langs = None if source == "auto" else self._code(source), target and self._code(target)
        if not self._translator.has_pair:
            return self._translator.for_pair(*langs)
        for given, own in zip(langs, self.first, strict=True):
            if given and model_language(given, [own]) is None and given != own:
                raise DepthplugError(
                    f"{given} is not supported: this server has {'-'.join(self.first)}"
                )
        return self._translator

    def _code(self, given: str) -> str:
        return self._own.get(given, given)
