"""fairseq's work on the gradients and its Adam, for all tensors at once and not one by one.

The arithmetic and the stored state are fairseq's.
"""

from functools import partial
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer
from fairseq.optim.adam import Adam, FairseqAdam
from torch import Tensor, nn

from depthplug.kernels import graphs
from depthplug.nn.residuals import Residual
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


def _spare(optimizer: FairseqOptimizer, model: nn.Module) -> None:
    """fairseq has one decay for all, so `Residual.undecayed` first gets what it will lose."""
    spared = {x for one in model.modules() if isinstance(one, Residual) for x in one.undecayed()}
    decay, step = optimizer.param_groups[0]["weight_decay"], optimizer.step
    if not (spared and decay):
        return
    weights, copies = [x for x in model.parameters() if x.requires_grad], list(optimizer.params)
    if len(copies) < len(weights):  # --fp16 has made one of them all.
        sizes = [one.numel() for one in weights]
        copies = copies[0].data[: sum(sizes)].split(sizes)
    own = [copy.data for one, copy in zip(weights, copies, strict=False) if one in spared]

    def sparing_step(*args: Any, **kwargs: Any) -> None:
        torch._foreach_div_(own, 1 - optimizer.get_lr() * decay)
        step(*args, **kwargs)

    optimizer.step = sparing_step if own else step


def speed_up(optimizer: FairseqOptimizer, model: nn.Module | None = None) -> None:
    is_adam = type(optimizer) is FairseqAdam and type(optimizer.optimizer) is Adam
    kinds = {(one.dtype, one.device, one.is_contiguous()) for one in optimizer.params}
    is_uniform = len(kinds) == 1 and kinds.pop()[::2] == (torch.float32, True)
    if is_uniform and (is_adam or type(optimizer) is FairseqSoap):
        optimizer.multiply_grads = partial(_multiply, optimizer)
        optimizer.clip_grad_norm = partial(_clip, optimizer)
        if is_adam:
            FusedAdam.replace_step_of(optimizer)
        if model is not None:
            _spare(optimizer, model)
