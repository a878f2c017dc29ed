"""Label-smoothed cross-entropy over many exits, with one chunk of logits alive at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depthplug.kernels import native
from depthplug.kernels.training.products import product_dtype
from depthplug.kernels.training.rows import cross_entropy
from depthplug.losses.products import products_of

# Logits per chunk. A CPU is fastest when they stay in its cache, a GPU on large products.
_CPU_CHUNK_LOGITS = 2**21
_GPU_CHUNK_LOGITS = 2**26
_MIN_CHUNK_ROWS = 256


class CrossEntropy(NamedTuple):
    """The weighted sum, which has a gradient, and its (exits, tokens) terms, which have none.

    `correct` is 1 where the gold token is the likeliest, and 0 elsewhere.
    """

    total: Tensor
    smoothed: Tensor
    nll: Tensor
    correct: Tensor


def chunked_cross_entropy(
    states: Sequence[Tensor],
    classifier: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    smoothing: float = 0.0,
    chunk_rows: int | None = None,
) -> CrossEntropy:
    """Σ weights · CE(softmax(classifier · states), targets), with fairseq's label smoothing.

    The gold token gets 1 - ε, and every other one ε / (types - 1). Each chunk's gradient is taken
    at once, so the backward pass neither keeps nor recomputes any logits.

    Args:
        states: for each exit, (tokens, width), without padding.
        classifier: (types, width).
        targets: (tokens,).
        weights: (exits, tokens), or anything that broadcasts to it.
        chunk_rows: tokens per chunk. The default suits the device.
    """
    if chunk_rows is None:
        chunk_rows = default_chunk_rows(classifier)
    states = [for_classifier(one, classifier) for one in states]
    weights = weights.expand(len(states), len(targets))
    trains = torch.is_grad_enabled() and any(one.requires_grad for one in (classifier, *states))
    options = _Options(smoothing, chunk_rows, product_dtype(classifier), trains)
    with torch.autocast(classifier.device.type, enabled=False):
        return CrossEntropy(*_Chunked.apply(options, targets, weights, classifier, *states))


def for_classifier(states: Tensor, classifier: Tensor) -> Tensor:
    """With a column of ones, if the classifier has its bias as one."""
    missing = classifier.size(1) - states.size(-1)
    return torch.nn.functional.pad(states, (0, missing), value=1) if missing else states


def default_chunk_rows(classifier: Tensor) -> int:
    logits = _CPU_CHUNK_LOGITS if classifier.device.type == "cpu" else _GPU_CHUNK_LOGITS
    return max(logits // len(classifier), _MIN_CHUNK_ROWS)


class _Options(NamedTuple):
    smoothing: float
    chunk_rows: int
    product_dtype: torch.dtype
    needs_gradient: bool


def _chunk(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The three terms of `CrossEntropy` as (3, rows), and the smoothed loss's gradient.

    Args:
        logits: (rows, types), in fp32 or wider. The gradient overwrites them.
        targets: (rows, 1).
    """
    other = smoothing / (logits.size(1) - 1)
    gold = 1 - smoothing - other
    if native.supports(logits):
        return cross_entropy(logits, targets[:, 0], gold, other), logits
    largest, total = logits.amax(dim=1), logits.sum(dim=1)
    gold_logits = logits.gather(1, targets)[:, 0]
    probabilities = torch.softmax(logits, dim=1, out=logits)
    # logsumexp, read off the likeliest token, which saves a second exponential of every logit.
    normaliser = largest - probabilities.amax(dim=1).log()
    smoothed = normaliser - gold * gold_logits - other * total
    gradient = probabilities.sub_(other)
    gradient.scatter_(1, targets, gradient.gather(1, targets) - gold)
    return torch.stack([smoothed, normaliser - gold_logits, gold_logits == largest]), gradient


class _Chunked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        options: _Options,
        targets: Tensor,
        weights: Tensor,
        classifier: Tensor,
        *states: Tensor,
    ) -> tuple[Tensor, ...]:
        wide = torch.promote_types(options.product_dtype, torch.float32)
        size, weights = min(options.chunk_rows, len(targets)), weights.to(wide)
        products = products_of(classifier, options.product_dtype, size)
        terms = weights.new_empty(3, *weights.shape)
        gradients = []
        if options.needs_gradient:
            gradients = [one.new_zeros(one.shape, dtype=wide) for one in (classifier, *states)]

        for index, exit_states in enumerate(states):
            for start in range(0, len(targets), options.chunk_rows):
                rows = slice(start, start + options.chunk_rows)
                logits = products.logits(inputs := exit_states[rows])
                terms[:, index, rows], gradient = _chunk(
                    logits, targets[rows, None], options.smoothing
                )
                if gradients:
                    weight = weights[index, rows, None]
                    of_states = products.backward(gradient, inputs * weight, gradients[0])
                    torch.mul(of_states, weight, out=gradients[index + 1][rows])

        ctx.save_for_backward(*gradients)
        smoothed, nll, correct = terms
        ctx.mark_non_differentiable(smoothed, nll, correct)
        return (smoothed * weights).sum(), smoothed, nll, correct

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        # fp16's loss scale is applied here, before autograd narrows the gradients to fp16.
        return None, None, None, *(gradient * scale for gradient in ctx.saved_tensors)
