"""The one exception that stands for a user's mistake."""

from collections.abc import Collection
from numbers import Real

_LARGEST = 2**31 - 1


class DepthplugError(ValueError):
    """Bad input or options. The message is one line that names the cause."""


def flag(name: str) -> str:
    """The command-line spelling of an option."""
    return "--" + name.replace("_", "-")


def check_at_least(name: str, value: object, minimum: int, *, most: int = _LARGEST) -> None:
    """Refuse an option that is not a whole number from `minimum` to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise DepthplugError(f"{flag(name)} {value!r}: must be a whole number, {minimum} or more")
    if value.__index__() > most:
        raise DepthplugError(f"{flag(name)} {value!r}: must be at most {most:,}")


def check_between(name: str, value: object, least: float, most: float) -> None:
    """Refuse an option that is not a number in this range."""
    if not (isinstance(value, Real) and least <= float(value) <= most):
        raise DepthplugError(f"{flag(name)} {value!r}: must be a number from {least:g} to {most:g}")


def check_choice(name: str, value: object, choices: Collection[str], advice: str = "") -> None:
    """Refuse an option that is not among `choices`."""
    if value not in choices:
        listed = "; ".join(filter(None, [", ".join(choices), advice]))
        raise DepthplugError(f"{flag(name)} {value}: must be one of {listed}")


def check_format_version(origin: object, version: int, newest: int) -> None:
    """Refuse a stored file that a later depthplug wrote."""
    if version > newest:
        raise DepthplugError(
            f"{origin} has format version {version}, and this depthplug reads up to "
            f"{newest}: upgrade depthplug"
        )
