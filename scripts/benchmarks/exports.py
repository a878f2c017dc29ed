"""How many lines the exports of a cell translate exactly as the cell does in place.

The model must have SentencePiece subwords, and no other text step.
"""

import argparse
import tempfile
from pathlib import Path

import ctranslate2
from agreement import stock_translations
from timing import add_common_arguments, add_text_arguments, report

import depthplug
from depthplug.cli.main import main as depthplug_command
from depthplug.text.lines import read_lines
from depthplug.text.processor import TextProcessor
from depthplug.translator.api import Translator


def export(kind: str, folder: Path, args: argparse.Namespace) -> Path:
    depths = f"--encoder-depth={args.encoder_depth}", f"--decoder-depth={args.decoder_depth}"
    flags = str(args.checkpoint), *depths, f"--format={kind}", f"--out={folder / kind}"
    if status := depthplug_command(["export", *flags]):
        raise SystemExit(status)
    return folder / kind


def ctranslate2_translations(
    folder: Path, translator: Translator, sources: list[str], beam: int, args: argparse.Namespace
) -> list[str]:
    text = TextProcessor(translator.vocabulary, translator.vocabulary.source_lang, source=True)
    results = ctranslate2.Translator(str(folder), args.device).translate_batch(
        list(map(text.encode, sources)),
        beam_size=beam,
        max_decoding_length=args.max_len_b,
        max_batch_size=64,
    )
    return [text.decode(one.hypotheses[0]) for one in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add_text_arguments(parser)
    parser.add_argument("--encoder-depth", type=int, default=4)
    parser.add_argument("--decoder-depth", type=int, default=2)
    args = parser.parse_args()

    sources = list(read_lines(args.source))
    translator = depthplug.load(args.checkpoint, device=args.device)
    options = {name: vars(args)[name] for name in ("encoder_depth", "decoder_depth", "max_len_b")}
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        cell, converted = (export(one, Path(scratch), args) for one in ("fairseq", "ctranslate2"))
        stock = argparse.Namespace(
            **{**vars(args), "checkpoint": cell / "checkpoint.pt"},
            data=cell,
            source_lang=translator.vocabulary.source_lang,
            target_lang=translator.vocabulary.target_lang,
        )
        for beam in 1, 5:
            ours = translator.translate(sources, beam=beam, warn=False, bare=True, **options)
            outputs = {
                "fairseq": stock_translations(sources, beam, stock),
                "CTranslate2": ctranslate2_translations(converted, translator, sources, beam, args),
            }
            for name, lines in outputs.items():
                same = sum(a == b for a, b in zip(ours, lines, strict=True))
                rows.append({"beam": beam, "export": name, "same lines": f"{same} of {len(ours)}"})
    report(rows, args)


if __name__ == "__main__":
    main()
