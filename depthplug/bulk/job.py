"""A file's translation, of which each rank takes every so many blocks.

The ranks meet only in the folder of the parts. The last one to leave translates whatever is
missing, so one that has died or never came loses nothing, and then writes the output.
"""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby, islice
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import check_writable, whole_file
from depthplug.base.progress import progress
from depthplug.bulk.parts import Parts
from depthplug.bulk.ranks import Rank
from depthplug.runs.folder import locked
from depthplug.text.lines import Numbered, written_as

BLOCK = 64
"""Its lines. Stored parts depend on it."""
PART_SECONDS = 20
_MOST_BLOCKS = 256  # in a part
_MOST_CHARACTERS = 2**22
_DOOR = "door"  # The lock for coming and going

Read = Callable[[], Iterable[Numbered]]
"""It gives the input's lines from the start."""
Translate = Callable[[list[Numbered]], Iterable[str]]
"""From lines with their numbers, to what is printed for each."""


def scan(lines: Iterable[Numbered]) -> tuple[int, str]:
    """How many there are, and their digest. This finds any bad byte before the work."""
    count, digest = 0, hashlib.sha256()
    for count, line in lines:  # noqa: B007
        digest.update(line.encode() + b"\0")
    return count, digest.hexdigest()


class Job:
    def __init__(self, output: Path, rank: Rank) -> None:
        self._output, self._rank = output, rank
        target = output.resolve()
        self._folder = target.with_name(f".{target.name}.unfinished")
        self._own = ExitStack()

    @contextmanager
    def joined(self) -> Iterator[bool]:
        """Whether there is work, as another rank may have done all while this one waited."""
        check_writable(self._output)
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)  # The text may be private.
        with self._own:
            with locked(self._folder / _DOOR, wait=True):
                is_there = self._folder.is_dir()
                own = self._folder / f"{self._rank.number}.lock"
                if is_there and not self._own.enter_context(locked(own)):
                    raise DepthplugError(f"another `depthplug translate` writes {self._output}")
            try:
                yield is_there
            except BaseException:
                with suppress(OSError), self._leaving() as is_last:
                    if is_last and not any(self._folder.glob("*.jsonl")):
                        shutil.rmtree(self._folder)
                raise

    def run(
        self, read: Read, count: int, translate: Translate, identity: Mapping[str, object]
    ) -> None:
        """Within `joined`, for an input of `count` lines."""
        parts, blocks = Parts(self._folder, identity), range(-(-count // BLOCK))
        _translate(blocks[self._rank.number :: self._rank.size], parts, read, translate)
        with self._leaving() as is_last:
            if is_last:
                _translate(blocks, parts, read, translate)
                with whole_file(self._output) as scratch, written_as(self._output, scratch) as file:
                    file.writelines(parts.texts())
                shutil.rmtree(self._folder)

    @contextmanager
    def _leaving(self) -> Iterator[bool]:
        """Whether no other rank is at work. None can come before this ends."""
        with locked(self._folder / _DOOR, wait=True):
            self._own.close()
            yield all(map(_is_free, self._folder.glob("*.lock")))


def _translate(blocks: range, parts: Parts, read: Read, translate: Translate) -> None:
    if not (wanted := set(blocks) - parts.files().keys()):
        return
    every = groupby(read(), lambda one: (one[0] - 1) // BLOCK)
    own, size = ((block, [*lines]) for block, lines in every if block in wanted), 1
    with progress(None, "translating", "lines", total=len(wanted) * BLOCK) as bar:
        while part := dict(_within_limit(islice(own, size))):
            started = time.monotonic()
            printed = iter(translate([one for lines in part.values() for one in lines]))
            parts.add({x: "".join(islice(printed, len(lines))) for x, lines in part.items()})
            bar.update(len(part) * BLOCK)
            fitting = int(len(part) * PART_SECONDS / (time.monotonic() - started))
            size = max(min(fitting, 8 * size, _MOST_BLOCKS), 1)


def _within_limit(
    blocks: Iterable[tuple[int, list[Numbered]]],
) -> Iterator[tuple[int, list[Numbered]]]:
    characters = 0
    for block, lines in blocks:
        yield block, lines
        if (characters := characters + sum(len(one) for _, one in lines)) > _MOST_CHARACTERS:
            return


def _is_free(lock: Path) -> bool:
    with locked(lock) as is_ours:
        return is_ours
