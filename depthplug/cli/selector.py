"""Train the classifier that chooses each sentence's encoder and decoder depth from its source."""

import argparse
from pathlib import Path

from depthplug.cli import shared
from depthplug.errors import DepthplugError
from depthplug.search.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The text should be held out from the model's training. Every cell decodes it."
    shared.add_scored_text_arguments(parser, bleu=False)
    parser.add_argument("--out", type=Path, required=True, help="the policy file to write")
    shared.add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    options = shared.decode_options(args)
    lines, references = shared.read_scored_text(args)
    if args.out.is_dir():
        raise DepthplugError(f"--out {args.out} is a folder, but a file name is needed")
    translator = shared.load_model(args)
    import torch

    from depthplug.analysis import decoding, grid, selector_training, tables
    from depthplug.generators.plan import DEFAULT_THRESHOLD, model_sizes
    from depthplug.search.selector import cheapest_cells

    pieces = [translator.source_tokens(line) for line in lines]
    usable = [place for place, one in enumerate(pieces) if len(one) == 1]
    if len(usable) < selector_training.FOLDS:
        raise DepthplugError(
            f"--source {args.source} has {len(usable)} lines with text that fit the model, "
            f"but cross-validation needs {selector_training.FOLDS}"
        )
    args.out.parent.mkdir(parents=True, exist_ok=True)
    cells = sorted(grid.choose_cells(translator))
    sources = [lines[place] for place in usable]
    decodings = decoding.decode_in_turns(translator, grid.fixed_policies(cells), sources, options)
    table = grid.sentence_chrf(
        decodings, [references[place] for place in usable], shared.scoring(args, translator)
    )
    chrf = torch.tensor(table, device="cpu").view(len(usable), *cells[-1])
    features = selector_training.sentence_features(translator, [pieces[one][0] for one in usable])
    fit = selector_training.fit_selector(features, chrf)

    n, m = cheapest_cells(fit.held_out, DEFAULT_THRESHOLD)
    origin = {
        **decoding.describe_run(translator, args.source.name, options),
        "sentences": len(usable),
        "weight_decay": fit.decay,
        "cross_validated": {
            "log_loss": fit.loss,
            "log_loss_without_source": fit.constant_loss,
            "mean_encoder_depth": n.double().mean().item(),
            "mean_decoder_depth": m.double().mean().item(),
            "mean_sentence_chrf": chrf[range(len(chrf)), n - 1, m - 1].mean().item(),
            "mean_sentence_chrf_at_full_depth": chrf[:, -1, -1].mean().item(),
        },
    }
    weights = fit.weights.flatten(0, 1).tolist()
    policy = Policy(exit_policy="selector", selector=weights, model=model_sizes(translator.model))
    policy.write(args.out, origin)
    print(tables.selector_table(origin))
