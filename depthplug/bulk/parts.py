"""The finished parts of an output, in a hidden folder beside it.

A part is a file of JSON lines: a head that lists its blocks, and then the text of each.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_format_version
from depthplug.base.outputs import write_text
from depthplug.runs.folder import differences

FORMAT_VERSION = 1


class Parts:
    """`identity` has all that decides the output, as JSON values by the user's names for them."""

    def __init__(self, folder: Path, identity: Mapping[str, object]) -> None:
        self._folder, self._identity = folder, identity

    def add(self, texts: Mapping[int, str]) -> None:
        """By block, in their order."""
        head = {"format_version": FORMAT_VERSION, "identity": self._identity, "blocks": [*texts]}
        lines = (json.dumps(one) + "\n" for one in (head, *texts.values()))
        write_text(self._folder / f"{uuid.uuid4().hex}.jsonl", "".join(lines))

    def files(self) -> dict[int, Path]:
        """By block. One that a crash of the machine has cut short is deleted."""
        found: dict[int, Path] = {}
        for path in self._folder.glob("*.jsonl"):
            first, _, rest = path.read_bytes().partition(b"\n")
            if not rest or rest.count(b"\n") != len((head := json.loads(first))["blocks"]):
                path.unlink(missing_ok=True)
                continue
            check_format_version(path, head["format_version"], FORMAT_VERSION)
            for name in differences(head["identity"], self._identity):
                raise DepthplugError(
                    f"this --output was begun with another {name}: give the same command to go "
                    f"on, or remove {self._folder} to start anew"
                )
            found |= dict.fromkeys(head["blocks"], path)
        return found

    def texts(self) -> Iterator[str]:
        """Of all blocks, in order."""
        reading: dict[Path, Iterator[tuple[int, str]]] = {}
        files = sorted(self.files().items())
        last = {path: block for block, path in files}
        for block, path in files:
            own = reading.setdefault(path, _read(path))
            yield next(text for number, text in own if number == block)
            if block == last[path]:
                del reading[path]


def _read(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as file:
        yield from zip(json.loads(next(file))["blocks"], map(json.loads, file), strict=True)
