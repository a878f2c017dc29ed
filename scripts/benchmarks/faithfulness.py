"""Whether a Hugging Face model writes here what it writes in transformers, with greedy search.

Its own settings apply on both sides. With a reference, it also gives each precision's BLEU.
"""

import argparse
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from sacrebleu import corpus_bleu
from timing import add_common_arguments, report
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import depthplug
from depthplug.text.lines import read_lines
from depthplug.translator.rounds import batches


@torch.inference_mode()
def by_transformers(args: argparse.Namespace, lines: list[str]) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSeq2SeqLM.from_pretrained(args.model).to(args.device)
    rules = {"num_beams": 1, "max_length": None, "max_new_tokens": args.max_len_b}
    rules["max_new_tokens"] += model.generation_config.forced_eos_token_id is not None
    found: dict[int, str] = {}
    for places in batches([len(tokenizer.tokenize(one)) for one in lines], 32):
        texts = [args.prompt + lines[place] for place in places]
        inputs = tokenizer(texts, padding=True, return_tensors="pt").to(args.device)
        outputs = tokenizer.batch_decode(
            model.generate(**inputs, **rules),
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        found.update(zip(places, map(str.strip, outputs), strict=True))
    return [found[place] for place in range(len(lines))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    parser.add_argument("model", help="a Hugging Face folder or hub name")
    parser.add_argument("--source", type=Path, required=True, help="raw text")
    parser.add_argument("--reference", type=Path)
    parser.add_argument("-t", "--target-lang")
    parser.add_argument("--prompt", default="", help="what transformers must put before a source")
    parser.add_argument("--lines", type=int, default=500, help="how many transformers translates")
    parser.add_argument("--max-len-b", type=int, default=200)
    args = parser.parse_args()
    sources = list(islice(read_lines(args.source), None if args.reference else args.lines))
    expected = by_transformers(args, sources[: args.lines])
    options = {"beam": 1, "bare": True, "max_len_b": args.max_len_b, "warn": False}
    rows: list[dict[str, Any]] = []
    for precision in ("fp32", "int8") if args.reference else ("fp32",):
        translator = depthplug.load(
            args.model, target_lang=args.target_lang, precision=precision, device=args.device
        )
        found = translator.translate(sources, **options)
        same = sum(a == b for a, b in zip(found, expected, strict=False))
        rows.append({"precision": precision, "as transformers": f"{same} of {len(expected)}"})
        if args.reference:
            score = corpus_bleu(found, [list(read_lines(args.reference))]).score
            rows[-1] |= {"BLEU": round(score, 2), "lines": len(found)}
    report(rows, args)


if __name__ == "__main__":
    main()
