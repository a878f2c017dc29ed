"""TED talks (Qi, Sachan, Felix, Padmanabhan and Neubig 2018), paired with English."""

from contextlib import ExitStack
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_choice
from depthplug.base.outputs import whole_folder
from depthplug.corpus.downloads.archives import Archive, Origins, obtain
from depthplug.text.lines import read_lines

_ARCHIVE = Archive("http://phontron.com/data/ted_talks.tar.gz")
_SPLITS = {
    "test": "all_talks_test.tsv",
    "valid": "all_talks_dev.tsv",
    "train": "all_talks_train.tsv",
}
# The first stands for a missing translation, and the second for a missing part of one.
_GAPS = "__NULL__", "_ _ NULL _ _"


def fetch_ted(folder: Path, langs: list[str], origins: Origins) -> None:
    """Leave `SPLIT.en-LANG.{en,LANG}` in the new `folder`, and the archive beside it."""
    files = obtain({_ARCHIVE: _SPLITS.values()}, origins, folder.parent)
    others = [one for one in dict.fromkeys(langs) if one != "en"]
    with whole_folder(folder) as scratch:
        for split, name in _SPLITS.items():
            _extract(files[_ARCHIVE, name], others, scratch / split)


def _extract(table: Path, langs: list[str], prefix: Path) -> None:
    """A row counts for each language that it has whole, and quotes are plain text."""
    lines = enumerate(read_lines(table), 1)
    rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    header = [one.strip().lower() for one in next(rows, (0, [""]))[1]]
    if "en" not in header:
        raise DepthplugError(f"{table}: its first line does not name the languages")
    with ExitStack() as stack:
        outputs = []
        for lang in langs:
            check_choice("langs", lang, [one for one in header if one != "talk_name"])
            paths = (Path(f"{prefix}.en-{lang}.{one}") for one in ("en", lang))
            files = [stack.enter_context(one.open("wb")) for one in paths]
            outputs.append(((header.index("en"), header.index(lang)), files))
        for number, cells in rows:
            if len(cells) != len(header):
                raise DepthplugError(
                    f"{table}, line {number}: found {len(cells)} column(s), not {len(header)}"
                )
            for columns, files in outputs:
                pair = [cells[one].strip() for one in columns]
                if all(text and not any(gap in text for gap in _GAPS) for text in pair):
                    for file, text in zip(files, pair, strict=True):
                        file.write(f"{text}\n".encode())
