"""Word-level distillation, as a correction to the cross-entropy against the references.

With logits z = W h, the cross-entropy against a target t is logsumexp(z) - t · z, which is linear
in t. So moving a share s of the target from the smoothed reference q to a teacher's p adds
s (q - p) · W h. That is linear in h too: all exits of one classifier are summed first, and the
cost does not grow with their number.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from depthplug.kernels.training.products import product_dtype
from depthplug.losses.cross_entropy import default_chunk_rows, for_classifier
from depthplug.losses.exits import Batch, full_source
from depthplug.losses.products import products_of
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder


def deepest_states(encoder: Encoder | None, decoder: Decoder, batch: Batch) -> Tensor:
    """(batch, time, width) at full depth, without dropout and without a gradient."""
    training, stacks = decoder.training, nn.ModuleList(filter(None, [encoder, decoder]))
    try:
        stacks.eval()
        with torch.no_grad():
            source = full_source(encoder, batch)
            (states,) = decoder.decode(batch.prev_output_tokens, source, [decoder.config.layers])
    finally:
        stacks.train(training)
    torch.clear_autocast_cache()  # Its copies of the weights have no gradient either.
    return states


def distillation_term(
    decoder: Decoder,
    states: Sequence[Tensor],
    exits: Tensor,
    targets: Tensor,
    weights: Tensor,
    teacher: Tensor,
    *,
    smoothing: float,
    chunk_rows: int | None,
) -> Tensor:
    """Σ weights · (q - p) · W h. The arguments are those of `exit_cross_entropy`.

    Args:
        weights: of each state's loss, times its share s.
        teacher: (tokens, width), the states from which the top classifier makes p.
    """
    top = decoder.config.layers
    teacher = for_classifier(teacher, classifier := decoder.classifier(top))
    weighted = for_classifier(torch.stack(list(states)), classifier) * weights[..., None]
    if decoder.config.untied_exits:
        sums = {m: (weighted * exits.eq(m)[..., None]).sum(dim=0) for m in range(1, top + 1)}
    else:
        sums = {top: weighted.sum(dim=0)}
    dtype, wide = product_dtype(classifier), weighted.dtype
    size = chunk_rows or default_chunk_rows(classifier)

    with torch.no_grad(), torch.autocast(teacher.device.type, enabled=False):
        most, shape = min(size, len(targets)), classifier.shape
        products = {m: products_of(decoder.classifier(m), dtype, most) for m in sums}
        by_state = {m: torch.empty_like(one) for m, one in sums.items()}
        by_weight = {m: classifier.new_zeros(shape, dtype=wide) for m in sums}
        other = smoothing / (len(classifier) - 1)
        for rows in (slice(start, start + size) for start in range(0, len(targets), size)):
            gap = products[top].logits(teacher[rows]).softmax(dim=1).neg_().add_(other)
            gold = targets[rows, None]
            gap.scatter_(1, gold, gap.gather(1, gold) + (1 - smoothing - other))
            for m, own in products.items():
                by_state[m][rows] = own.backward(gap, sums[m][rows], by_weight[m])

    total = weighted.new_zeros(())
    for m, one in sums.items():
        # Both products have the term's value. Each carries one of its gradients.
        through_weight = (decoder.classifier(m) * by_weight[m]).sum()
        total = total + (one * by_state[m]).sum() + (through_weight - through_weight.detach())
    return total
