"""fairseq's Adam, for all tensors at once. Its arithmetic and its stored state are fairseq's.

The step count and the learning rate are on the device, so that a captured step stays right.
"""

from collections import defaultdict
from typing import Any

import torch
from fairseq.optim.adam import Adam, FairseqAdam
from torch import Tensor

# fairseq adds epsilon before it corrects the bias, and PyTorch after. So we correct the rate, and
# tell PyTorch of a step at which its own correction has vanished.
_LATE = 1e30


class FusedAdam:
    """The weights that have had equally many steps share one tensor as their "step"."""

    def __init__(self, adam: Adam) -> None:
        like = adam.param_groups[0]["params"][0].detach()
        self._adam, self._late = adam, like.new_full((), _LATE)
        self._rate, self._sent_rate = like.new_zeros((), dtype=torch.float64), 0.0

    @classmethod
    def replace_step_of(cls, optimizer: FairseqAdam) -> None:
        fused = cls(adam := optimizer.optimizer)
        adam.step, optimizer.set_lr = fused.step, fused.set_lr
        adam.register_state_dict_post_hook(_with_plain_counts)

    def set_lr(self, rate: float) -> None:
        self._adam.param_groups[0]["lr"] = rate
        if rate != self._sent_rate:
            self._rate.fill_(rate)
            self._sent_rate = rate

    def _counts(self, weights: list[Tensor]) -> list[tuple[Tensor, list[Tensor]]]:
        """Each step count, with those of its weights that have a gradient."""
        states, sharing, found = self._adam.state, defaultdict(list), []
        for weight in weights:
            if weight.grad is not None and not states[weight]:
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                states[weight].update(step=0, **moments)
            if weight in states:
                sharing[states[weight]["step"]].append(weight)
        for count, owners in sharing.items():
            if moving := [one for one in owners if one.grad is not None]:
                if not isinstance(count, Tensor) or len(moving) < len(owners):
                    count = torch.zeros_like(self._rate) + count
                    for weight in moving:
                        states[weight]["step"] = count
                found.append((count, moving))
        return found

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        (group,) = self._adam.param_groups
        self.set_lr(group["lr"])  # One of fairseq's schedules writes to the group itself.
        first, second = group["betas"]
        for count, weights in self._counts(group["params"]):
            count.add_(1)
            if group["weight_decay"]:
                torch._foreach_mul_(weights, (1 - self._rate * group["weight_decay"]).float())
            states = [self._adam.state[one] for one in weights]
            torch._fused_adamw_(
                weights,
                [one.grad.contiguous() for one in weights if one.grad is not None],
                [one["exp_avg"] for one in states],
                [one["exp_avg_sq"] for one in states],
                [],
                [self._late] * len(weights),
                lr=(self._rate * (1 - second**count).sqrt() / (1 - first**count)).float(),
                beta1=first,
                beta2=second,
                weight_decay=0,
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )


def _with_plain_counts(_: Adam, stored: dict[str, Any]) -> None:
    stored["state"] = {key: {**x, "step": int(x["step"])} for key, x in stored["state"].items()}
