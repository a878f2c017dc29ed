"""Progress on stderr: a bar in a terminal, and elsewhere a line now and then."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_BAR_DELAY = 2  # seconds
_LINE_INTERVAL = 30


class _Log:
    """Takes tqdm's redrawn line, and writes each state as a line of its own."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)


def progress(items: Iterable[Any] | None, label: str, unit: str, **options: Any) -> Any:
    """A `tqdm` with these `options`. Work that is soon done shows nothing."""
    if sys.stderr.isatty():
        return tqdm(items, label, unit=f" {unit}", delay=_BAR_DELAY, **options)
    return tqdm(
        items,
        label,
        unit=f" {unit}",
        file=_Log(),
        ncols=0,
        position=0,
        delay=_LINE_INTERVAL,
        mininterval=_LINE_INTERVAL,
        miniters=1,
        **options,
    )
