"""One call of a translator: its options made ready, and the work that they make of a line."""

import copy
import hashlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.search.batch import search_all
from depthplug.search.options import DecodeOptions, SearchOptions
from depthplug.search.plan import Plan
from depthplug.text.characters import check_characters
from depthplug.text.codec import Codec
from depthplug.text.copying.glossary import Glossary
from depthplug.text.copying.layout import LineReader
from depthplug.text.lines import Numbered
from depthplug.translator.letters import Letters
from depthplug.translator.pieces import Line
from depthplug.translator.repairing import Repairer
from depthplug.translator.rounds import Outputs, Request, Work, finish, together
from depthplug.translator.translation import Repair, Translation

logger = logging.getLogger(__name__)

WINDOW_BATCHES = 32
"""Lines are sorted by length within a window of this many batches, which bounds the memory."""
_LINE = 256  # A window of long lines is made smaller, to hold so many characters for each.
_MOST_HYPOTHESES = 2**16  # A batch's beams, each squared, add up to no more.


class Setup(NamedTuple):
    """How to search for some requests. Those of an equal `key` can share a batch."""

    key: Hashable
    plan: Plan
    options: SearchOptions
    size: int


class Call:
    """It keeps nothing of the lines, so several threads may use it."""

    def __init__(
        self,
        codec: Codec,
        letters: Letters,
        plan: Plan,
        options: DecodeOptions,
        glossary: Glossary | None,
    ) -> None:
        self.codec, self.plan, self.options = codec, plan, options
        self._repairer = Repairer(plan.model, codec, letters, options)
        self._read = LineReader(
            codec.source_text, codec.source_alphabet, glossary, options.split_sentences
        )
        self._setups: dict[tuple[bool, bool], Setup] = {}

    @property
    def follows_batch(self) -> bool:
        """Whether its outputs would change if it shared a batch, as random exits do."""
        return self.plan.policy.exit_policy == "random"

    def windows(
        self, lines: Iterable[Numbered], pauses: Callable[[], bool] | None = None
    ) -> Iterator[list[Numbered]]:
        """A window also ends where the lines' source `pauses`."""
        size = 1 if self.options.batch_size == 1 else self.options.batch_size * WINDOW_BATCHES
        window, characters = [], 0
        for number, line in lines:
            window.append((number, line))
            is_full = len(window) == size or (characters := characters + len(line)) > size * _LINE
            if is_full or (pauses and pauses()):
                yield window
                window, characters = [], 0
        if window:
            yield window

    def translate(self, window: Iterable[Numbered]) -> list[Translation]:
        """In this thread, and in batches of their own."""
        return finish(together(self.work(*one) for one in window), self._search)

    def work(self, number: int, line: str) -> Work[Translation]:
        work = self._bare(line) if self.options.bare else self._repairer.line(self._read(line))
        found = yield from (self._seeded(work, number) if self.options.sampling else work)
        return found.translation(self.codec, self.plan.cost, self.options.nbest)

    def setup(self, request: Request) -> Setup:
        if (kind := (request.wide, request.known)) not in self._setups:
            plan, options = self.plan, self.options
            if request.wide:
                plan = copy.copy(plan)
                plan.shortlist = None
            options = replace(options, unkpen=None) if request.known else options
            size = min(options.batch_size, max(_MOST_HYPOTHESES // options.beam**2, 1))
            is_own = plan.signature is None or plan.policy.exit_policy == "selector"
            model = plan if is_own else (plan.signature, plan.model.encoder.signature)
            rules = (getattr(options, one.name) for one in fields(SearchOptions))
            key = self.codec, model, id(plan.shortlist), size, *rules
            self._setups[kind] = Setup(key, plan, options, size)
        return self._setups[kind]

    def limit(self, request: Request) -> int:
        return self.options.limit(len(request.tokens), self.plan.model.decoder.config.max_positions)

    def warn(self, number: int, translation: Translation) -> None:
        """Log a line that was cut into pieces, or that reached the length limit."""
        warn_of_pieces(number, translation, self.codec.limit)
        if translation.reached_limit:
            logger.warning(
                "line %d: the translation reached its length limit and may be cut off "
                "(see --max-len-a and --max-len-b)",
                number,
            )

    def _bare(self, line: str) -> Work[Line]:
        codec = self.codec
        sources, sentences = codec.encode(line, split=self.options.split_sentences)
        pieces = yield from together(self._repairer.piece(Request(one)) for one in sources)

        def text(ranks: Sequence[int]) -> str:
            chosen = zip(pieces, ranks, strict=True)
            return codec.decode(codec.spell(one.outputs[rank].tokens) for one, rank in chosen)

        return Line(pieces, text, [Repair("too long", line)] * (len(pieces) > sentences))

    def _seeded(self, work: Work[Line], number: int) -> Work[Line]:
        """By the line's number too, so that equal lines get samples of their own."""

        def seeded(one: Request) -> Request:
            digest = hashlib.sha256(repr((self.plan.policy.seed, number, one.tokens)).encode())
            return one._replace(seed=int.from_bytes(digest.digest()[:7], "little"))

        try:
            requests = next(work)
            while True:
                requests = work.send((yield list(map(seeded, requests))))
        except StopIteration as stop:
            line: Line = stop.value
            return line

    def _search(self, batch: list[Request]) -> Outputs:
        (_, plan, options, size), codec = self.setup(batch[0]), self.codec
        sources, limits = [one.tokens for one in batch], list(map(self.limit, batch))
        seeds = [one.seed for one in batch]
        return search_all(plan, sources, options, limits, size, codec.prefix, codec.start, seeds)


def numbered(lines: Iterable[str]) -> Iterator[Numbered]:
    """What is no text is refused."""
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise DepthplugError(f"line {number} is of type {type(line).__name__}, not str")
        check_characters(line, f"line {number}")
        yield number, line


def warn_of_pieces(number: int, translation: Translation, limit: int) -> None:
    """Log it if a sentence of the line `number` was too long to be translated whole."""
    if translation.was_cut:
        logger.warning(
            "line %d is longer than the model's limit of %d tokens, "
            "and was translated in %d pieces",
            number,
            limit,
            translation.pieces,
        )
