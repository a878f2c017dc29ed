"""Finding the layers that a language model can spare, and what each step costs it."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import cast

from depthplug.base.errors import DepthplugError
from depthplug.evaluation.perplexity import perplexity
from depthplug.evaluation.teacher_forcing import Forced, text_batches
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.folder import write_folder
from depthplug.losses.exits import Batch
from depthplug.nn import combinations
from depthplug.nn.model import LanguageModel
from depthplug.training import skipping
from depthplug.training.divergence import TOKENS
from depthplug.translator.loading import load_monolingual

_SAMPLE, _HELD_OUT_SHARE = 256, 2  # Tokens of a sample, and held-out samples for each other one
_MOST_LINES = 2000


def skip_layers(
    checkpoint: Checkpoint, lines: Iterable[str], device: str | None, folder: Path, precision: str
) -> dict[int, float]:
    """Write it with the routes that suit the first `lines`. Returns each depth's perplexity."""
    loaded, vocabulary = load_monolingual(checkpoint, device)
    model = cast(LanguageModel, loaded)
    model.check_whole("retrofit")
    model.check_combines({combinations.SKIPPING: True})
    size = min(checkpoint.task["tokens_per_sample"], _SAMPLE)
    mode, pad = str(checkpoint.task["sample_break_mode"]), model.decoder.pad
    task = {"tokens_per_sample": size, "sample_break_mode": mode}
    samples = [
        (tokens[None], target[None])
        for one in text_batches(model, vocabulary, task, islice(lines, _MOST_LINES))
        for tokens, target in zip(one.inputs["src_tokens"], one.target, strict=True)
    ]
    if (tokens := sum(int(one.ne(pad).sum()) for _, one in samples)) < TOKENS or len(samples) < 2:
        raise DepthplugError(f"--text has {tokens} tokens, but needs {TOKENS}")
    # Evenly spaced, so that both parts are of all of that text.
    samples = samples[:: max(tokens // ((1 + _HELD_OUT_SHARE) * TOKENS), 1)]
    chosen = [Batch(x, x, target) for x, target in samples[:: 1 + _HELD_OUT_SHARE]]
    del samples[:: 1 + _HELD_OUT_SHARE]
    steps = skipping.near_steps(model, chosen)
    skipping.adopt(model, steps)
    held_out = [Forced({"src_tokens": x}, target) for x, target in samples]
    depths = model.decoder.config.layers, *(len(one) for _, one in steps)
    found = {x: perplexity(model.at_depth(x), held_out, "--text")["perplexity"] for x in depths}
    task["tokens_per_sample"] = checkpoint.task["tokens_per_sample"]
    write_folder(model.cpu(), vocabulary, folder, precision=precision, task=task)
    return found
