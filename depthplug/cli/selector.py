"""Train the classifier that chooses each sentence's encoder and decoder depth from its source."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.cli import model_flags, scored_text, search_flags
from depthplug.nn import combinations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The text should be held out from the model's training. Every cell decodes it."
    scored_text.add_arguments(parser, bleu=False)
    parser.add_argument("--out", type=Path, required=True, help="the policy file to write")
    model_flags.add_model(parser)
    search_flags.add_search(parser)


def run(args: argparse.Namespace) -> None:
    options = search_flags.decode_options(args)
    if args.out.is_dir():
        raise DepthplugError(f"--out {args.out} is a folder, but a file name is needed")
    translator, lines, references, scoring = scored_text.load(args)
    from depthplug.evaluation import decoding
    from depthplug.reports import tables
    from depthplug.tuning import selector_training

    translator.model.check_combines({combinations.SELECTOR: True})
    translator.model.check_whole(combinations.SELECTOR)
    usable = [place for place, line in enumerate(lines) if len(translator.source_tokens(line)) == 1]
    if len(usable) < selector_training.FOLDS:
        raise DepthplugError(
            f"--source {args.source} has {len(usable)} lines with text that fit the model, "
            f"but cross-validation needs {selector_training.FOLDS}"
        )
    args.out.parent.mkdir(parents=True, exist_ok=True)
    policy, figures = selector_training.train_selector(
        translator,
        [lines[place] for place in usable],
        [references[place] for place in usable],
        scoring,
        options,
    )
    origin = {**decoding.describe_run(translator, args.source.name, options), **figures}
    policy.write(args.out, origin)
    print(tables.selector_table(origin))
