"""Putting a sentence's spans into its translation. Each gets there once, whatever the model wrote.

A pair of tags goes around the words that attended to those which it marked, as in Bergamot.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import regex
from numpy.typing import NDArray

from depthplug.text.copying.marked import Kind
from depthplug.text.copying.reading import STAND_IN, Anchor, Reading
from depthplug.text.sentences import IN_WORD

Range = tuple[int, int]
Links = NDArray[np.float32]
Align = Callable[[str, list[Range], list[Range]], Links]
"""From an output, the source's units and its own, to where each of its own comes from."""

_UNIT = regex.compile(rf"(?V1){IN_WORD}+|\S\p{{M}}*")
_SPACED = regex.compile(rf"(?V1){IN_WORD}")
_WITH_SPACE = regex.compile(f" ?{STAND_IN.pattern}")
_INSIDE = 0.35  # A word is within a tag if this share of it comes from there.


@dataclass
class _Node:
    """A pair of tags, of which one may be in another sentence, or a span on its own."""

    first: Anchor | None
    last: Anchor | None = None
    is_pair: bool = True
    children: list["_Node"] = field(default_factory=list)


def _tree(anchors: list[Anchor]) -> list[_Node]:
    stack = [_Node(None)]
    for anchor in anchors:
        if anchor.span.kind is not Kind.CLOSING:
            is_pair = anchor.span.kind is Kind.OPENING and len(stack) < 100
            stack[-1].children.append(node := _Node(anchor, is_pair=is_pair))
            stack += [node] * is_pair
            continue
        names = [one.first and one.first.span.name for one in stack]
        if anchor.span.name in names:
            del stack[len(names) - names[::-1].index(anchor.span.name) :]
            stack.pop().last = anchor
        elif len(stack) == 1 and len(stack[0].children) < 100 and _depth(stack[0]) < 100:
            stack[0].children = [_Node(None, anchor, children=stack[0].children)]
        else:
            stack[-1].children.append(_Node(anchor, is_pair=False))
    return stack[0].children


def _depth(node: _Node) -> int:
    return 1 + _depth(node.children[0]) if node.children else 0


class _Placing:
    """A boundary is a place between two of the output's units, from 0 before the first."""

    def __init__(self, source: str, output: str, align: Align) -> None:
        self._source, self._output, self._align = source, output, align
        self._from, self.units = (
            [x.span() for x in _UNIT.finditer(one)] for one in (source, output)
        )
        self._source_words, self._words = (
            np.array([text[start].isalnum() for start, _ in units], dtype=bool)
            for text, units in ((source, self._from), (output, self.units))
        )

    @cached_property
    def _links(self) -> Links:
        return self._align(self._output, self._from, self.units)

    def _within(self, start: int, stop: int) -> NDArray[np.bool_]:
        return np.array([a < stop and start < b for a, b in self._from], dtype=bool)

    def ordered(self, nodes: list[_Node], low: int, high: int) -> Iterator[tuple[int, Anchor]]:
        """Each anchor with its boundary, from `low` to `high`, in the order of the output."""
        free, chosen = [(low, high)], {}
        by_need = sorted(range(len(nodes)), key=lambda one: self._urgency(nodes[one]))
        for number in by_need:
            choices = ((*self._best(nodes[number], *gap, (low, high)), gap) for gap in free)
            _, start, stop, gap = max(choices, key=lambda one: one[0])
            chosen[number] = start, stop
            if start < stop:
                free[free.index(gap) : free.index(gap) + 1] = (gap[0], start), (stop, gap[1])
        for number in sorted(chosen, key=lambda one: self._rank(nodes[one], *chosen[one], one)):
            node, (start, stop) = nodes[number], chosen[number]
            if node.first is not None:
                yield start, node.first
            yield from self.ordered(node.children, start, stop)
            if node.last is not None:
                yield stop, node.last

    def _urgency(self, node: _Node) -> tuple[bool, bool, int]:
        """What reaches into another sentence comes first, then the pairs from short to long."""
        if node.first is None or node.last is None:
            return not node.is_pair, False, node.first is not None
        return False, True, node.last.place - node.first.place

    def _rank(self, node: _Node, start: int, stop: int, number: int) -> tuple[int, ...]:
        side = (node.last is None) - (node.first is None) if node.is_pair else 0
        return side, start, stop, number

    def _best(self, node: _Node, low: int, high: int, whole: Range) -> tuple[float, int, int]:
        """The score, the start and the end of the best place between two boundaries."""
        start = 0 if node.first is None else node.first.place
        if not node.is_pair or (node.last is not None and node.last.place <= start and node.first):
            score, boundary = self._point(start, low, high)
            return score, boundary, boundary
        inside = self._within(start, len(self._source) if node.last is None else node.last.place)
        pinned = node.first is None, node.last is None
        if (pinned[0] and low > whole[0]) or (pinned[1] and high < whole[1]):
            return -np.inf, low, low
        if not (inside.any() and low < high):
            return (-1e9, high, high) if pinned[1] else (-1e9, low, low)
        if inside[self._source_words].all():
            gains = np.ones(high - low)
        else:
            gains = self._links[low:high, inside].sum(axis=1) - _INSIDE
        sums, words = np.concatenate([[0], gains.cumsum()]), self._words[low:high]
        scores = sums[None, 1:] - sums[:-1, None] - 1e6 * np.tri(len(gains), k=-1)
        edges = np.flatnonzero(inside)[[0, -1]]
        scores -= 1e3 * (~words[:, None] * self._source_words[edges[0]])
        scores -= 1e3 * (~words[None, :] * self._source_words[edges[1]])
        scores[0] += 1e4 * (pinned[0] or bool(inside.all()))
        scores[:, -1] += 1e4 * (pinned[1] or bool(inside.all()))
        first, last = np.unravel_index(scores.argmax(), scores.shape)
        return float(scores[first, last]), low + int(first), low + int(last) + 1

    def _point(self, place: int, low: int, high: int) -> tuple[float, int]:
        """Between the translations of its two neighbours."""
        before = np.array([start < place for start, _ in self._from], dtype=bool)
        earlier, later = (np.flatnonzero(one & self._source_words) for one in (before, ~before))
        words, boundaries = np.flatnonzero(self._words), np.arange(len(self.units) + 1)
        if not (len(earlier) and len(later) and len(words)):
            wanted = len(self.units) if len(earlier) else 0
            if len(words) and before.any() and not before.all():
                wanted = words[-1] + 1 if len(earlier) else words[0]
            scores = -np.abs(boundaries - wanted).astype(float)
        else:
            links = self._links
            order = np.concatenate([[0], (links[:, before].sum(axis=1) - 0.5).cumsum()])
            scores = 0.5 * order + np.pad(links[:, before.sum() - 1], (1, 0))
            scores += np.pad(links[:, before.sum()], (0, 1))
            scores[words[-1] + 2 :] -= 10
            glued = [a[1] == b[0] for a, b in zip(self.units, self.units[1:], strict=False)]
            scores[1:-1] -= np.array(glued, dtype=bool) & self._words[1:]
        best = low + int(scores[low : high + 1].argmax())
        return float(scores[best]), best


def restored(reading: Reading, output: str, align: Align, spelt: Callable[[str], str] = str) -> str:
    """The `output` with all spans. The model's own words go through `spelt`."""
    if not reading.anchors:
        return spelt(output)
    words = {one.stand_in: one.span.text for one in reading.anchors if one.stand_in}
    seen: set[str] = set()

    def once(found: "regex.Match[str]") -> str:
        is_repeat = (name := f"X{found[1]}") in seen and name in words
        seen.add(name)
        return "" if is_repeat else found[0]

    def written(text: str) -> str:
        parts, done = list[str](), 0
        for found in (one for one in STAND_IN.finditer(text) if f"X{one[1]}" in words):
            parts += spelt(text[done : found.start()]), words[f"X{found[1]}"]
            done = found.end()
        return "".join([*parts, spelt(text[done:])])

    output = _WITH_SPACE.sub(once, output)
    if not (unplaced := [one for one in reading.anchors if one.stand_in not in seen]):
        return written(output)
    placing, by_boundary = _Placing(reading.text, output, align), defaultdict(list)
    for boundary, anchor in placing.ordered(_tree(unplaced), 0, len(placing.units)):
        by_boundary[boundary].append(anchor)
    parts, done, units = list[str](), 0, [(0, 0), *placing.units, (len(output), len(output))]
    for boundary, anchors in sorted(by_boundary.items()):
        stop, start = units[boundary][1], units[boundary + 1][0]
        sides = (
            output[stop - 1 : stop] if stop else "",
            output[stop:start],
            output[start : start + 1],
        )
        parts += written(output[done:stop]), _between(*sides, anchors)
        done = start
    return "".join([*parts, written(output[done:])])


def _between(left: str, gap: str, right: str, anchors: list[Anchor]) -> str:
    """The spans at one boundary, given the characters on its sides and the `gap` between them.

    Tags hug their words. Any other span has a space where it had one, or where it meets a word.
    """
    text, is_open = "", not left  # Nothing that is open takes a space.
    is_due = bool(gap)  # whether a space is owed before the next thing that starts
    for span, _, (before, after), _ in anchors:
        is_word, meets = span.kind is Kind.WORD, bool(text or _SPACED.match(left))
        if span.kind is Kind.CLOSING:
            is_open = False
        elif span.kind is Kind.ORNAMENT and not before and (after or not gap):
            is_due |= after and bool(_SPACED.match(right))
        else:
            if not is_open and (is_due or (meets and (is_word or span.kind is Kind.ORNAMENT))):
                text += gap or " "
            is_open = span.kind is Kind.OPENING or not (is_word or after)
            is_due = not is_open and bool(gap or _SPACED.match(right))
        text += span.text
    return text + (gap or " ") * bool(is_due and right and not is_open)
