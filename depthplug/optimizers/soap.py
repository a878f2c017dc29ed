"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam, along the principal axes of the gradients.

Tensors of one shape are updated as one stack, whose state is stored with the first of them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor

from depthplug.base.errors import check_at_least, check_between
from depthplug.compat.trainer import TABLES
from depthplug.models.config import option

State = dict[str, Any]

BETAS, EPSILON = (0.9, 0.99), 1e-8
_SIDES = "rows", "columns"
_COVARIANCE_DECAY, _MOST_BETWEEN_TURNS = 0.95, 40


@dataclass
class SoapConfig(FairseqDataclass):
    weight_decay: float = option("as in fairseq's Adam", 0.0)
    soap_max_side: int = option("a longer side of a matrix keeps its own axes, as in Adam", 256)
    soap_other_rate: float = option("multiplies --lr for embeddings, norms and biases", 4.0)
    lr: list[float] = II("optimization.lr")


def _turned(stack: Tensor, axes: dict[str, Tensor]) -> Tensor:
    """(count, rows, columns), along the (count, side, side) `axes` of either side."""
    stack = axes["rows"].mT @ stack if "rows" in axes else stack
    return stack @ axes["columns"] if "columns" in axes else stack


def _note(gradients: Tensor, state: State) -> None:
    for side, covariance in state["covariances"].items():
        lines = gradients if side == "rows" else gradients.mT
        covariance.baddbmm_(lines, lines.mT, beta=_COVARIANCE_DECAY)


def _turn(state: State) -> None:
    """Move to the covariances' eigenvectors. It is slow, so it gets rarer as they settle."""
    step, changes = state["step"], {}
    for side, covariance in state["covariances"].items():
        scaled = covariance / (covariance.amax(dim=(1, 2), keepdim=True) + 1e-30)
        scaled.diagonal(dim1=1, dim2=2).add_(1e-6)  # Else it may fail on a low rank.
        axes = torch.linalg.eigh(scaled).eigenvectors
        changes[side], state["axes"][side] = state["axes"][side].mT @ axes, axes
    state["next_turn"] = step + min(step // 5 + 2, _MOST_BETWEEN_TURNS)
    state["exp_avg"] = _turned(state["exp_avg"], changes)
    squares = {side: one.square() for side, one in changes.items()}
    state["exp_avg_sq"] = _turned(state["exp_avg_sq"], squares)


class Soap(torch.optim.Optimizer):
    """Its `defaults` are named as in `SoapConfig`."""

    def __init__(self, parameters: Iterable[Tensor], **defaults: float) -> None:
        super().__init__(parameters, defaults)

    def _stacks(self) -> Iterator[tuple[State, bool, list[Tensor]]]:
        """Each with its group's settings, and whether these are matrices of the layers."""
        for group in self.param_groups:
            found = defaultdict(list)
            for one in group["params"]:
                is_inner = one.dim() == 2 and getattr(one, "param_group", None) != TABLES
                found[is_inner, one.shape].append(one)
            yield from ((group, is_inner, weights) for (is_inner, _), weights in found.items())

    def _state_of(self, first: Tensor, gradients: Tensor, longest: int) -> State:
        if not (state := self.state[first]):
            sizes = dict(zip(_SIDES, first.shape, strict=True)) if first.dim() == 2 else {}
            zeros = {
                side: first.new_zeros(len(gradients), size, size)
                for side, size in sizes.items()
                if size <= longest
            }
            axes = {side: one + torch.eye(one.size(1)).to(one) for side, one in zeros.items()}
            state.update(step=0, next_turn=1, covariances=zeros, axes=axes)
            state.update({name: torch.zeros_like(gradients) for name in ("exp_avg", "exp_avg_sq")})
        return state

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, is_inner, weights in self._stacks():
            some = [torch.zeros_like(one) if one.grad is None else one.grad for one in weights]
            gradients = torch.stack(some)
            state = self._state_of(weights[0], gradients, group["soap_max_side"])
            state["step"] += 1
            moves = torch.zeros_like(gradients)
            torch._fused_adamw_(
                *([moves], [_turned(gradients, state["axes"])]),
                *([state["exp_avg"]], [state["exp_avg_sq"]], []),
                [moves.new_full((), state["step"], dtype=torch.float32)],
                lr=group["lr"] * (1 if is_inner else group["soap_other_rate"]),
                beta1=BETAS[0],
                beta2=BETAS[1],
                weight_decay=0,
                eps=EPSILON,
                amsgrad=False,
                maximize=False,
            )
            if group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            moves = _turned(moves, {side: one.mT for side, one in state["axes"].items()})
            torch._foreach_add_(weights, moves.unbind(0))
            is_due = state["step"] >= state["next_turn"]
            if is_due or state["step"] % 2:  # Every other step is enough, and saves time.
                _note(gradients, state)
            if is_due:
                _turn(state)


@register_optimizer("soap", dataclass=SoapConfig)
class FairseqSoap(FairseqOptimizer):
    def __init__(self, cfg: SoapConfig, params: list[Tensor]) -> None:
        super().__init__(cfg)
        check_at_least("soap_max_side", cfg.soap_max_side, 0)
        check_between("soap_other_rate", cfg.soap_other_rate, 0, 1e6)
        self._optimizer = Soap(params, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, float]:
        names = "weight_decay", "soap_max_side", "soap_other_rate"
        return {"lr": self.cfg.lr[0], **{name: getattr(self.cfg, name) for name in names}}
