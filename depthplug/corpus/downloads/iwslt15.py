"""IWSLT15 English-Vietnamese, as Stanford prepared it (Luong and Manning 2015)."""

import os
import shutil
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_file
from depthplug.corpus.downloads.download import download
from depthplug.text.lines import find_file

_URL = "https://nlp.stanford.edu/projects/nmt/data/iwslt15.en-vi"
# The published name and number of lines. No checksum is published.
_SPLITS = {"train": ("train", 133_317), "valid": ("tst2012", 1553), "test": ("tst2013", 1268)}


def fetch_iwslt15(folder: Path, mirror: str | None) -> None:
    """Leave `{train,valid,test}.{en,vi}` in `folder`, compressed if `DEPTHPLUG_DATA`'s are."""
    data = os.environ.get("DEPTHPLUG_DATA")
    for split, (published, lines) in _SPLITS.items():
        for lang in "en", "vi":
            name, destination = f"{published}.{lang}", folder / f"{split}.{lang}"
            if find_file(str(destination)):
                continue
            if data and (local := find_file(str(Path(data, "iwslt15", name)))):
                with whole_file(Path(f"{destination}{local.name.removeprefix(name)}")) as scratch:
                    shutil.copyfile(local, scratch)
                continue
            download(
                url := f"{(mirror or _URL).rstrip('/')}/{name}", part := folder / f"{name}.part"
            )
            if (found := part.read_bytes().count(b"\n")) != lines:
                part.unlink()
                raise DepthplugError(f"{url} has {found} lines, and not {lines}: discarded")
            part.replace(destination)
