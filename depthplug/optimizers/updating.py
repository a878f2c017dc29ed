"""fairseq's work on the gradients and its Adam, for all tensors at once and not one by one.

The arithmetic and the stored state are fairseq's.
"""

from functools import partial
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer
from fairseq.optim.adam import Adam, FairseqAdam
from torch import Tensor

from depthplug.kernels import graphs
from depthplug.optimizers.adam import FusedAdam
from depthplug.optimizers.soap import FairseqSoap


def _gradients(optimizer: FairseqOptimizer) -> list[Tensor]:
    return [one.grad for one in optimizer.params if one.grad is not None]


def _multiply(optimizer: FairseqOptimizer, factor: Tensor | float) -> None:
    if gradients := _gradients(optimizer):
        if isinstance(factor, Tensor):
            factor = factor.to(gradients[0]).reshape(())
        torch._foreach_mul_(gradients, factor)


def _clip(optimizer: FairseqOptimizer, most: float, aggregate_norm_fn: Any = None) -> Tensor:
    if aggregate_norm_fn is not None or not (gradients := _gradients(optimizer)):
        return FairseqOptimizer.clip_grad_norm(optimizer, most, aggregate_norm_fn)
    norm: Tensor = torch.stack(torch._foreach_norm(gradients)).norm()
    if most > 0 and (graphs.is_gpu(norm) or not norm <= most):  # A GPU is not waited for.
        torch._foreach_mul_(gradients, (most / (norm + 1e-6)).clamp_(max=1))
    return norm


def speed_up(optimizer: FairseqOptimizer) -> None:
    is_adam = type(optimizer) is FairseqAdam and type(optimizer.optimizer) is Adam
    kinds = {(one.dtype, one.device, one.is_contiguous()) for one in optimizer.params}
    is_uniform = len(kinds) == 1 and kinds.pop()[::2] == (torch.float32, True)
    if is_uniform and (is_adam or type(optimizer) is FairseqSoap):
        optimizer.multiply_grads = partial(_multiply, optimizer)
        optimizer.clip_grad_norm = partial(_clip, optimizer)
        if is_adam:
            FusedAdam.replace_step_of(optimizer)
