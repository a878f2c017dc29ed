"""Show what each layer is worth, and the layers that each language pair selects."""

import argparse
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import Report
from depthplug.base.progress import progress
from depthplug.cli import forcing, report_flags
from depthplug.nn import combinations

if TYPE_CHECKING:
    from depthplug.evaluation.teacher_forcing import Forced
    from depthplug.nn.model import Model

_PROBES = "angles", "causal", "permutation", "pruning", "lens", "routes", "norms", "gradients"
_REPORT = Report("probe.json", r"(posteriors|gradients|encoder|decoder)\.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    forcing.add_arguments(parser)
    parser.add_argument(
        "--probes", nargs="+", choices=_PROBES, default=_PROBES, help="default: all"
    )
    parser.add_argument("--stack", choices=["encoder", "decoder"], help="default: each that it has")
    report_flags.add_arguments(parser, _REPORT, "probe.json and the plots")


def _on_text(
    model: "Model", batches: "Iterable[Forced]", args: argparse.Namespace
) -> dict[str, Any]:
    from depthplug.evaluation.perplexity import perplexity
    from depthplug.probes.gradients import gradient_norms
    from depthplug.probes.layer_probes import LayerProbes

    model.check_combines({combinations.PROBE: True})
    model.check_whole(combinations.PROBE)
    if args.stack and args.stack not in model.stacks:
        raise DepthplugError(f"--stack {args.stack}: {args.checkpoint} has none")
    wanted = set(args.probes) - {"gradients"}
    names = [name for name in model.stacks if wanted and args.stack in (None, name)]
    stacks = {name: LayerProbes(model, name, wanted) for name in names}

    def probed() -> "Iterator[Forced]":
        """The text is read once, as it may be a pipe."""
        for batch in progress(batches, "probing", "batches"):
            for one in stacks.values():
                one.add(batch)
            yield batch

    measure = gradient_norms if "gradients" in args.probes else perplexity
    found = measure(model, probed(), f"--source {args.source}")
    return {**found, "stacks": {name: one.result() for name, one in stacks.items()}}


def _summary(report: dict[str, Any]) -> Iterator[str]:
    for name, found in report["gates"].items():
        for pair, layers in zip(report["pairs"], found["selected"], strict=True):
            yield f"{pair} selects {len(layers)} {name} layers: {' '.join(map(str, layers))}"
    for name, norms in report.get("gradient_norms", {}).items():
        yield f"{name} gradient norm: {norms[0]:.3g} in layer 1, {norms[-1]:.3g} in {len(norms)}"
    for name, found in report.get("stacks", {}).items():
        for kind in "causal", "permutation":
            if (share := found.get(f"{kind}_share")) is not None:
                yield f"{name}: {share:.0%} of the late pairs of layers have a high {kind} score"


def run(args: argparse.Namespace) -> None:
    report_flags.check_folder(args)
    from depthplug.evaluation import decoding
    from depthplug.probes import gradients
    from depthplug.reports import probe_plots

    model, vocabulary, batches = forcing.load(args, args.source)
    own = "-".join(dict.fromkeys([vocabulary.source_lang, vocabulary.target_lang]))
    report = {
        **decoding.report_head(model, args.label or (args.source or args.checkpoint).name),
        "pairs": vocabulary.pairs or [own],
        "gates": gradients.posteriors(model),
    }
    if batches is not None:
        report.update(pair=own, **_on_text(model, batches, args))
    elif args.stack or args.probes is not _PROBES:
        raise DepthplugError("--probes and --stack need text: pass it as --source")
    elif not report["gates"]:
        raise DepthplugError(f"{args.checkpoint} has no gates to draw: pass text as --source")
    with _REPORT.written(args.out, report) as out:
        if report["gates"]:
            probe_plots.plot_posteriors(report, out / "posteriors.png")
        if "gradient_norms" in report:
            probe_plots.plot_gradients(report, out / "gradients.png")
        for name in report.get("stacks", ()):
            probe_plots.plot_stack(report, name, out / f"{name}.png")
    for line in _summary(report):
        print(line)
