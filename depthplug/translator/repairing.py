"""Translating a line so that nothing vanishes from it: each output is checked, and asked again."""

import html
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from depthplug.nn.model import TranslationModel
from depthplug.search.options import DecodeOptions
from depthplug.text import omissions
from depthplug.text.capitals import in_capitals, is_in_capitals
from depthplug.text.codec import UNWRITTEN, Codec
from depthplug.text.copying.layout import Layout
from depthplug.text.copying.marked import Marked
from depthplug.text.copying.placing import restored
from depthplug.text.copying.reading import Reading
from depthplug.text.sentences import join_sentences
from depthplug.translator.alignment import word_links
from depthplug.translator.letters import Letters
from depthplug.translator.pieces import Line, Piece
from depthplug.translator.rounds import Request, Work, together
from depthplug.translator.translation import Repair

_MOST_CUTS = 2  # of a sentence whose output has failed, one within the other
_TOO_LONG = 1.6  # times the source. Such pieces have made something up.
_LESS_LIKELY = 0.25  # nats a token. Other words that cost more seldom say the same.
_LONGER = 1.15  # The pieces take the place of a short output only if they are so much longer.


class _Draft(NamedTuple):
    """A sentence or a part of it. `best` is the model's best output, with any stand-ins."""

    reading: Reading
    piece: Piece
    best: str
    repairs: tuple[Repair, ...] = ()


class Repairer:
    """Of one call of a translator."""

    def __init__(
        self, model: TranslationModel, codec: Codec, letters: Letters, options: DecodeOptions
    ) -> None:
        self._model, self._codec, self._letters, self._options = model, codec, letters, options

    def piece(self, request: Request) -> Work[Piece]:
        (outputs,) = yield [request]
        positions = self._model.decoder.config.max_positions
        reached = len(outputs[0].tokens) > self._options.limit(len(request.tokens), positions)
        return Piece(request.tokens, outputs[: self._options.nbest or 1], reached)

    def line(self, layout: Layout) -> Work[Line]:
        sentences, repairs = layout.sentences, []
        capitals = [self._codec.is_cased and is_in_capitals(one.text) for one in sentences]
        for place in (place for place, one in enumerate(capitals) if one):
            given = sentences[place]
            sentences[place] = Marked(self._codec.recased(given.text), given.spans)
            repairs.append(Repair("capitals", str(given)))
        drafts = yield from together(map(self._sentence, sentences))

        def text(ranks: Sequence[int]) -> str:
            chosen, texts = iter(ranks), []
            for own, is_upper in zip(drafts, capitals, strict=True):
                spelt = partial(self._spelt, is_upper, layout.is_markup)
                texts.append(join_sentences(self._text(x, next(chosen), spelt) for x in own))
            return layout.filled(texts)

        repairs += (x for one in chain(*drafts) for x in one.repairs)
        return Line([one.piece for one in chain(*drafts)], text, repairs)

    def _spelt(self, is_upper: bool, is_markup: bool, text: str) -> str:
        text = in_capitals(text, self._codec.target_text.lang) if is_upper else text
        return html.escape(text, quote=False).replace("&gt;", ">") if is_markup else text

    def _text(self, draft: _Draft, rank: int, spelt: Callable[[str], str]) -> str:
        output = self._output(draft.piece, rank) if rank else draft.best
        align = partial(word_links, self._model, self._codec, draft.reading.text)
        return restored(draft.reading, output, align, spelt)

    def _output(self, piece: Piece, rank: int) -> str:
        output = self._codec.decode_whole(piece.outputs[rank].tokens)
        if UNWRITTEN in output:
            return self._letters.restored(self._model, piece.source, output)
        return output

    def _sentence(self, sentence: Marked, cuts: int = 0) -> Work[list[_Draft]]:
        reading = Reading.of(sentence)
        symbols = self._codec.source_text.encode(reading.text)
        is_long = len(symbols) > self._codec.limit
        if (is_long or omissions.runs_on(reading.text)) and (halves := _halves(sentence)):
            parts = yield from self._parts(halves, cuts)
            return _noting(parts, Repair("too long" if is_long else "run-on", str(sentence)))
        draft = yield from self._draft(reading, symbols)
        failure = self._failure(draft) if cuts < _MOST_CUTS else None
        if failure and (halves := _halves(sentence, 0.5 if failure == "untranslated" else 1)):
            parts = yield from self._parts(halves, cuts + 1)
            if _are_better(parts, draft, failure):
                return _noting(parts, Repair(failure, str(sentence)))
        if self._was_stopped(draft):
            return [draft]
        if lost := list(omissions.lost_literals(sentence.text, draft.best)):
            sentence = sentence.marking(lost)
            draft = yield from self._again(
                sentence, (), [Repair("copied", x.text) for *_, x in lost]
            )
        if missing := draft.reading.missing_from(draft.best):
            repairs = [Repair("placed", sentence.spans[one].text) for one in missing]
            draft = yield from self._again(sentence, missing, [*draft.repairs, *repairs])
        return [draft]

    def _parts(self, halves: list[Marked], cuts: int) -> Work[list[_Draft]]:
        found = yield from together(self._sentence(one, cuts) for one in halves)
        return list(chain(*found))

    def _again(
        self, sentence: Marked, omitted: Collection[int], repairs: list[Repair]
    ) -> Work[_Draft]:
        reading = Reading.of(sentence, omitted)
        draft = yield from self._draft(reading, self._codec.source_text.encode(reading.text))
        return draft._replace(repairs=tuple(dict.fromkeys([*repairs, *draft.repairs])))

    def _draft(self, reading: Reading, symbols: list[str]) -> Work[_Draft]:
        """Where no letter can stand for an <unk>, the model may find other words."""
        wide = bool(self._options.shortlist) and any(one.stand_in for one in reading.anchors)
        request = Request(self._codec.source_indices(symbols[: self._codec.limit]), wide)
        piece = yield from self.piece(request)
        draft = _Draft(reading, piece, self._output(piece, 0))
        if not self._codec.hides_unknown(piece.outputs[0].tokens):
            return draft
        if UNWRITTEN in draft.best:
            piece = yield from self.piece(request._replace(known=True))
            first, second = (
                x.totals[-1] / len(x.tokens) for x, *_ in (draft.piece.outputs, piece.outputs)
            )
            if second > first - _LESS_LIKELY and piece.reached_limit <= draft.piece.reached_limit:
                draft = _Draft(reading, piece, self._output(piece, 0))
        return draft._replace(repairs=(Repair("letter", reading.text),))

    def _was_stopped(self, draft: _Draft) -> bool:
        """By a length limit that the user has set, which is no fault of the model's."""
        return draft.piece.reached_limit and self._options.has_own_limit

    def _failure(self, draft: _Draft) -> str | None:
        source, output = draft.reading.text, draft.best
        if draft.piece.reached_limit:
            return None if self._options.has_own_limit else "endless"
        if omissions.is_echo(output, source):
            return "untranslated"
        lost = draft.reading.missing_from(output) or any(omissions.lost_literals(source, output))
        return (
            "too short" if omissions.is_far_too_short(output, source, has_lost=bool(lost)) else None
        )


def _halves(sentence: Marked, most: float = 10) -> list[Marked] | None:
    """Each has words, unless the sentence must be cut at any cost."""
    if (place := omissions.middle(sentence.text, most)) is None:
        return None
    halves = [Marked(one.text.strip(), one.spans) for one in sentence.cut_at([place])]
    return halves if most > 1 or all(one.has_words for one in halves) else None


def _are_better(parts: list[_Draft], whole: _Draft, failure: str) -> bool:
    output = join_sentences(one.best for one in parts)
    if any(one.piece.reached_limit for one in parts):
        return False
    if failure == "untranslated":
        return not omissions.is_echo(output, whole.reading.text)
    least = 0 if failure == "endless" else _LONGER * omissions.weight(whole.best)
    return least < omissions.weight(output) < _TOO_LONG * omissions.weight(whole.reading.text)


def _noting(drafts: list[_Draft], repair: Repair) -> list[_Draft]:
    """It takes the place of the same kind of cut within its parts."""
    kept = [
        x._replace(repairs=tuple(y for y in x.repairs if y.kind != repair.kind)) for x in drafts
    ]
    return [kept[0]._replace(repairs=(repair, *kept[0].repairs)), *kept[1:]]
