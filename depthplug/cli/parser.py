"""The argument parser: errors of one line, and no flag that a later one silently replaces."""

import argparse
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from depthplug.base.errors import flag

_GIVEN = "_given"


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})
        self.register("action", None, _StoreOnce)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command with a default for `passed_on` gets there the flags that are not its own."""
        if self.get_default("passed_on") is None:
            return super().parse_known_args(args, namespace)
        own: list[str] = []
        others: list[str] = []
        words = own
        for word in args:
            if re.match("--?[a-zA-Z]", word):
                words = own if word.partition("=")[0] in self._option_string_actions else others
            words.append(word)
        namespace, unknown = super().parse_known_args(own, namespace)
        namespace.passed_on = others
        return namespace, unknown

    def parse_values(self, values: Mapping[str, object], *rest: str) -> argparse.Namespace:
        """For another command. True is a flag alone, and None or False leaves a flag out."""
        given = {name: one for name, one in values.items() if one is not None and one is not False}
        flags = [flag(name) + f"={one}" * (one is not True) for name, one in given.items()]
        return self.parse_args([*flags, *rest])

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


class _StoreOnce(argparse.Action):
    """A list grows when its flag comes again. Any other flag may have only one value."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None
    ) -> None:
        given = vars(namespace).setdefault(_GIVEN, set())
        earlier: Any = getattr(namespace, self.dest, None)
        if values == "" and self.default != "" and not isinstance(self, MayBeEmpty):
            parser.error(f"{flag or self.dest} has an empty value")
        if self.dest in given and isinstance(values, list):
            values = list(dict.fromkeys([*earlier, *values]))
        elif self.dest in given and values != earlier:
            parser.error(f"{flag} is given twice, as {earlier} and {values}: keep one")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


class MayBeEmpty(_StoreOnce):
    """For a flag to which no text means something else than its default."""


def number_list(text: str) -> list[int]:
    """An argparse type for "1,3,6"."""
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 1,2") from None


def name_list(text: str) -> list[str]:
    """An argparse type for "de,en"."""
    return text.replace(" ", "").split(",")
