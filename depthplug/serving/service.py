"""From a checked request to its answer, without anything of HTTP. It lives in one event loop."""

import html
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from depthplug.serving.following import LONG, SENTENCE, Follower
from depthplug.serving.frontier import Rung, Setting
from depthplug.serving.languages import Languages
from depthplug.serving.protocol import Answer, Detected, Question, Used
from depthplug.text.copying.patterns import formal_spans
from depthplug.translator.api import Translator
from depthplug.translator.call import Call, numbered
from depthplug.translator.translation import Translation

_LINE_END = re.compile(r"(\r\n|[\r\n])")
# In HTML, a line break between words is a space. One within a tag stays.
_WRAPPING = re.compile(r"(<[^<>]*>)|(?<=[^\s>])[ \t]*[\r\n]\s*(?=[^\s<])")
_PREFORMATTED = re.compile(r"<(pre|script|style|textarea)\b", re.IGNORECASE)
_USUAL_TOKENS = 30


class Service:
    """`options` are those of `translate`.

    Attributes:
        sentences: about how many are in flight.
    """

    def __init__(self, translator: Translator, options: Mapping[str, Any]) -> None:
        self.languages, self._options = Languages(translator), options
        self._scheduler = translator.scheduler
        self.follower: Follower | None = None
        self._call = lru_cache(256)(self._new_call)
        self._first = self.languages.translator(*self.languages.first)
        self._usual = _setting_of(self._first.call(**options))
        self.sentences = 0.0

    def follow(self, rungs: Sequence[Rung], target: float) -> None:
        """Each setting is tried once, which also makes its first request as fast as any."""
        seconds = [self._seconds_alone(one.setting) for one in (*rungs, rungs[0])]
        self.follower = Follower(rungs, target, seconds[-1])

    @property
    def dial(self) -> list[Setting]:
        """For a model without a grid: its own beam and narrower ones, and then fewer layers."""
        usual, model = self._usual, self._first.model
        beams = [usual._replace(beam=x) for x in (usual.beam, 2, 1) if x <= usual.beam]
        depths = range(usual.decoder_depth - 1, 0, -1) if model.has_every_exit else ()
        depths = () if model.decoder.config.is_recurrent else depths
        return [*dict.fromkeys(beams), *(beams[-1]._replace(decoder_depth=x) for x in depths)]

    async def answer(self, question: Question) -> Answer:
        started, translator = (
            time.monotonic(),
            self.languages.translator(question.source, question.target),
        )
        texts = [question.q] if isinstance(question.q, str) else question.q
        parted = [_parts(one, question.format == "html") for one in texts]
        lines = list(numbered(line for parts in parted for line in parts[::2]))
        # A long request takes no more rows than a batch has.
        size = min(sum(map(len, texts)) / SENTENCE, self._options["batch_size"])
        named = question.model_dump(include={*Setting._fields}, exclude_none=True)
        chosen = None
        if self.follower and not named:
            chosen = self.follower.choose(self.sentences + size, was_idle=self.sentences < 0.001)
        given = named if chosen is None else chosen._asdict()
        call = self._call(translator, question.alternatives, *given.items())
        self.sentences += size
        try:
            found = iter(await self._scheduler.translate_async(call, lines))
        finally:
            self.sentences -= size
        if self.follower and chosen and size <= LONG:
            self.follower.learn(chosen, time.monotonic() - started)
        ranked = [_joined(parts, found, question) for parts in parted]
        detected = Detected(language=self.languages.codes[translator.vocabulary.source_lang])

        def each(values: list[Any]) -> Any:
            return values[0] if isinstance(question.q, str) else values

        return Answer(
            translated_text=each([one[0] for one in ranked]),
            alternatives=each([one[1:] for one in ranked]) if question.alternatives else None,
            detected_language=each([detected] * len(texts)) if question.source == "auto" else None,
            setting=Used(**_setting_of(call)._asdict()),
        )

    def _new_call(self, translator: Translator, alternatives: int, *given: tuple[str, int]) -> Call:
        options = {**self._options, **dict(given)}
        if alternatives:
            beam = max(translator.options(**options).beam, alternatives + 1)
            options |= {"beam": beam, "nbest": alternatives + 1}
        return translator.call(**options)

    def _seconds_alone(self, setting: Setting) -> float:
        """Of a sentence of a usual length, whatever its words are."""
        lengths = {"min_len": _USUAL_TOKENS, "max_len_a": 0, "max_len_b": _USUAL_TOKENS}
        text = {"bare": True, "glossary": None, "split_sentences": False}
        call = self._first.call(**{**self._options, **setting._asdict(), **lengths, **text})
        started = time.monotonic()
        self._scheduler.submit(call, [(1, "a " * _USUAL_TOKENS)]).result()
        return time.monotonic() - started


def _setting_of(call: Call) -> Setting:
    model = call.plan.model
    thoughts = call.plan.policy.decode_thoughts
    return Setting(model.encoder.depth, model.decoder.depth, call.options.beam, thoughts)


def _parts(text: str, is_html: bool) -> list[str]:
    """What is to be translated, and between those what stays. An HTML tag may span lines."""
    if not is_html:
        return _LINE_END.split(text)
    return [text if _PREFORMATTED.search(text) else _WRAPPING.sub(lambda x: x[1] or " ", text)]


def _joined(parts: list[str], found: Iterator[Translation], question: Question) -> list[str]:
    """The text's different translations, the best first."""
    lines = [[x.text for x in one.nbest] or [one.text] for one in islice(found, len(parts[::2]))]
    # The translator escapes only a line in which it sees markup.
    is_escaped = question.format != "html" or formal_spans(parts[0], entities=True)[1]
    ranked = []
    for rank in range(question.alternatives + 1):
        parts[::2] = [one[min(rank, len(one) - 1)] for one in lines]
        ranked.append("".join(parts) if is_escaped else html.escape("".join(parts), quote=False))
    return list(dict.fromkeys(ranked))
