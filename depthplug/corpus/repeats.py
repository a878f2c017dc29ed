"""Keeping training pairs apart from each other, and from the held-out text."""

import hashlib
import heapq
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from depthplug.text.characters import plain_source

_MOST_HELD_OUT = 1000
_PAIRS_FOR_EACH_HELD_OUT = 20


def fingerprint(*texts: str) -> bytes:
    return hashlib.blake2b("\t".join(map(plain_source, texts)).encode(), digest_size=16).digest()


class Seen:
    """A set of fingerprints in a scratch file, so that memory does not grow with the corpus."""

    def __init__(self, path: Path) -> None:
        self._store = sqlite3.connect(f"{path.absolute().as_uri()}?nolock=1", uri=True)
        self._store.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;"
            "CREATE TABLE seen (fingerprint BLOB PRIMARY KEY) WITHOUT ROWID"
        )

    def is_new(self, *texts: str) -> bool:
        try:
            added = self._store.execute(
                "INSERT OR IGNORE INTO seen VALUES (?)", [fingerprint(*texts)]
            )
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot keep track of duplicate pairs: {error}") from error
        return added.rowcount == 1

    def close(self) -> None:
        self._store.close()


class Draw:
    """A validation set: the pairs whose sources come first in a seeded order of all text.

    So the choice does not depend on the order of the corpus.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._offered = str(seed), 0
        self._ranks: list[int] = []
        self._pairs: dict[int, tuple[Sequence[str], Sequence[str]]] = {}

    def offer(self, words: Sequence[str], raw: Sequence[str]) -> None:
        self._offered += 1
        rank = int.from_bytes(fingerprint(self._seed, words[0]), "big")
        if rank not in self._pairs:
            self._pairs[rank] = words, raw
            heapq.heappush(self._ranks, rank)
            if len(self._ranks) > _MOST_HELD_OUT:
                del self._pairs[heapq.heappop(self._ranks)]

    def chosen(self) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
        """Each as its words, and as it was read."""
        count = max(self._offered // _PAIRS_FOR_EACH_HELD_OUT, 1)
        return map(self._pairs.__getitem__, heapq.nlargest(count, self._ranks))
