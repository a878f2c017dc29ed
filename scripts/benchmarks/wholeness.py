"""What the default gives beside --bare: BLEU, time, lost characters, and inline tags.

The two take turns on parts of the text. Use an idle machine.
"""

import argparse
import html
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import sacrebleu
from timing import add_common_arguments, report

import depthplug
from depthplug.corpus.readers.reader import Reader
from depthplug.translator.api import Translator
from depthplug.translator.translation import Translation

_TAG = re.compile(r"</?\w+>")
_PART = 512


def in_turns(
    translator: Translator, ways: dict[str, tuple[list[str], dict[str, Any]]]
) -> tuple[dict[str, list[Translation]], Counter[str]]:
    """Each way's translations of its lines, and its seconds."""
    found: dict[str, list[Translation]] = {name: [] for name in ways}
    seconds: Any = Counter()
    for lines, options in ways.values():
        translator.translate(lines[:8], warn=False, **options)
    for turn, start in enumerate(range(0, len(lines), _PART)):
        for name, (lines, options) in list(ways.items())[:: -1 if turn % 2 else 1]:
            started = time.perf_counter()
            found[name] += translator.stream(lines[start : start + _PART], warn=False, **options)
            seconds[name] += time.perf_counter() - started
    return found, seconds


def untagged(line: str) -> str:
    return html.unescape(_TAG.sub("", line))


def elements(line: str) -> list[tuple[str, str]] | None:
    """The name and the text of each, or None if the line is not well formed."""
    try:
        root = ElementTree.fromstring(f"<line>{line}</line>")
    except ElementTree.ParseError:
        return None
    return [(one.tag, "".join(one.itertext()).strip()) for one in root.iterfind(".//*")]


def tag_figures(sources: list[str], outputs: list[str], references: list[str]) -> dict[str, str]:
    """A pair can be judged where the output has the very words that the reference has in it."""
    kept = judged = right = 0
    for source, output, reference in zip(sources, outputs, references, strict=True):
        own = elements(output)
        kept += own is not None and Counter(_TAG.findall(source)) == Counter(_TAG.findall(output))
        for name, words in elements(reference) or ():
            if words and re.search(rf"(?<!\w){re.escape(words)}(?!\w)", untagged(output)):
                judged, right = judged + 1, right + ((name, words) in (own or ()))
    return {"keep their tags": f"{kept} of {len(sources)}", "right words": f"{right} of {judged}"}


def rows(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    langs = {"source_lang": args.source_lang, "target_lang": args.target_lang}
    translator = depthplug.load(args.model, device=args.device, precision=args.precision, **langs)
    read = Reader((args.source_lang, args.target_lang)).pairs([args.source, args.reference])
    pairs = [one for one in read if one][args.skip :]
    pairs = [one for one in pairs if not args.tags or _TAG.search(one[0])][: args.lines]
    sources, references = ([one[side] for one in pairs] for side in (0, 1))
    limit = {"max_len_b": args.max_len_b}
    ways = {"bare": (sources, {**limit, "bare": True}), "default": (sources, limit)}
    if args.tags:
        ways["untagged"] = list(map(untagged, sources)), limit
    found, seconds = in_turns(translator, ways)
    lacks, plain = translator.codec.source_alphabet.lacks, untagged if args.tags else str
    for name, translations in found.items():
        outputs = [one.text for one in translations]
        bleu = sacrebleu.corpus_bleu(list(map(plain, outputs)), [list(map(plain, references))])
        lost = sum(not lacks(a) <= set(b) for a, b in zip(ways[name][0], outputs, strict=True))
        repairs = Counter(one.kind for line in translations for one in line.repairs)
        if args.outputs:
            (args.outputs / f"{name}.txt").write_text("\n".join([*outputs, ""]), "utf-8")
        yield {
            "way": name,
            "BLEU": round(bleu.score, 2),
            "time": round(seconds[name] / seconds["bare"], 3),
            "lost a character": f"{lost} of {sum(map(bool, map(lacks, ways[name][0])))}",
            **(tag_figures(sources, outputs, references) if args.tags else {}),
            "repairs": ", ".join(f"{count} {kind}" for kind, count in repairs.most_common()),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    parser.add_argument("model")
    parser.add_argument("-s", "--source-lang", default="en")
    parser.add_argument("-t", "--target-lang", default="de")
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--tags", action="store_true", help="only the lines that have XML tags")
    parser.add_argument("--skip", type=int, default=0, help="so many lines at the start")
    parser.add_argument("--lines", type=int, help="at most so many")
    parser.add_argument("--max-len-b", type=int)
    parser.add_argument("--outputs", type=Path, help="a folder for the translations")
    args = parser.parse_args()
    report(rows(args), args)


if __name__ == "__main__":
    main()
