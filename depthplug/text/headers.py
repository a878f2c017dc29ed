"""The header of a table that has a source column and a target column."""

from depthplug.text.languages import find_language

HEADERS = (
    *(("source", "target"), ("src", "tgt"), ("src", "trg"), ("source", "translation")),
    ("term", "translation"),
)


def labels_of(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def named_columns(cells: list[str], langs: tuple[str, str]) -> list[int] | None:
    """The places of source and target, if `cells` is a header."""
    labels = labels_of(cells)
    for pair in [find_language(lang, filter(None, labels)) for lang in langs], *HEADERS:
        if pair[0] != pair[1] and all(one in labels for one in pair):
            return [labels.index(str(one)) for one in pair]
    return None
