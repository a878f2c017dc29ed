"""What the reader asks of each format, and what it gets."""

from collections.abc import Collection
from typing import NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.text.languages import UNKNOWN_LANGUAGE, find_language

SOURCE, TARGET = 0, 1


class Row(NamedTuple):
    """One segment of a file.

    Attributes:
        texts: of the sides that were asked for. A target may have several translations.
        key: its identifier, in words, if the format has one.
    """

    texts: tuple[str, ...]
    key: str | None = None


class Request(NamedTuple):
    """The `sides` that are wanted of the language pair `langs`, from the file `name`."""

    name: str
    langs: tuple[str, str]
    sides: tuple[int, ...]

    def check_languages(self, present: Collection[str], part: str) -> None:
        """Refuse a file which has no such `part` in a language that is wanted."""
        for side in self.sides:
            if find_language(lang := self.langs[side], present) is None:
                listed = ", ".join(sorted(present)) or "none"
                if lang == UNKNOWN_LANGUAGE:
                    raise DepthplugError(f"{self.name} holds {listed}: choose with -{'st'[side]}")
                raise DepthplugError(f"{self.name} has no {part} in '{lang}' (languages: {listed})")
