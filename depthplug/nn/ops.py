"""The one seam to the kernels: all that the model does to its states, here by PyTorch.

Layers ask `ops()` for each operation, and otherwise only add and multiply. The kernels implement
the same interface for training on a CPU, and for recording a stack as a program for C. All states
are (batch, time, features).
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.nn import heads as by_heads
from depthplug.nn.heads import Heads
from depthplug.nn.keys import Keys
from depthplug.nn.rotary import Rotary
from depthplug.nn.rows import Rows
from depthplug.nn.stream_ops import StreamOps

DROPOUT_LEVELS = 2**16

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    # To autograd, a product's result is a view, which is costly to change.
    "relu": lambda states: F.relu(states, inplace=not states.requires_grad),
    "relu_squared": lambda states: F.relu(states).square(),
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
    "tanh": torch.tanh,
    "linear": lambda states: states,
}


class Kernel(Protocol):
    """A matrix in the form that its product needs."""

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., outputs)."""

    def rows(self, outputs: Tensor) -> Tensor:
        """The (..., inputs) weights of some (...) outputs."""

    def part(self, outputs: Tensor) -> "Kernel":
        """The product for some (places,) among the outputs."""

    @property
    def rounded(self) -> "Kernel":
        """One that may be less exact, if that is faster."""


class Linear(Protocol):
    """A product, which can name its weight and its bias."""

    def __call__(self, states: Tensor) -> Tensor: ...

    def fused(self) -> tuple[Tensor, Tensor | None]: ...


class Ops(StreamOps):
    """They take their device and dtype from their inputs."""

    def product(self, kernel: Kernel, states: Tensor) -> Tensor:
        """By a matrix that is packed for decoding."""
        return kernel(states)

    def linear(self, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(states, weight, bias)

    def relu_network(self, states: Tensor, first: Linear, second: Linear) -> Tensor:
        return second(self.activate("relu", first(states)))

    def roughly(self) -> AbstractContextManager[object]:
        """Within it, products may be `rounded`."""
        return nullcontext()

    def look_up(self, table: Tensor | Kernel, indices: Tensor, pad: int | None = None) -> Tensor:
        """The rows at (batch, time) indices. That at `pad` gets no gradient."""
        if isinstance(table, Tensor):
            return F.embedding(indices, table, pad)
        return table.rows(indices)

    def replace(self, indices: Tensor, old: int, new: int) -> Tensor:
        return indices.masked_fill(indices.eq(old), new)

    def norm(self, states: Tensor, gain: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        """Layer norm, or without a `bias` RMS norm."""
        if bias is None:
            return F.rms_norm(states, gain.shape, gain, epsilon)
        return F.layer_norm(states, gain.shape, gain, bias, epsilon)

    def norm_heads(self, states: Tensor, gains: Tensor, epsilon: float) -> Tensor:
        """RMS norm of each of the first heads, by their (heads, width) `gains`."""
        own, rest = states.tensor_split([gains.numel()], dim=2)
        own = F.rms_norm(own.unflatten(2, gains.shape), gains.shape[1:], eps=epsilon) * gains
        return torch.cat([own.flatten(2).to(rest.dtype), rest], dim=2)

    def rotate(
        self, states: Tensor, rotary: Rotary, heads: int, positions: Tensor | None
    ) -> Tensor:
        """So many of the first heads, as `Rotary.rotate` does."""
        own, rest = states.tensor_split([heads * rotary.width], dim=2)
        own = rotary.rotate(own.unflatten(2, (heads, -1)), positions)
        return torch.cat([own.flatten(2), rest], dim=2)

    def activate(self, name: str, states: Tensor) -> Tensor:
        """By one of the `ACTIVATIONS`. The `states` may be overwritten."""
        return ACTIVATIONS[name](states)

    def drop(self, states: Tensor, rate: float) -> Tensor:
        """Inverted dropout.

        On a CPU PyTorch draws one random number per element, which can take a quarter of a small
        model's training step. Here one 64-bit draw serves four elements, so the rate is rounded to
        a multiple of 1/65,536.
        """
        dropped, count = round(rate * DROPOUT_LEVELS), states.numel()
        if not states.is_cpu or dropped == DROPOUT_LEVELS:
            return F.dropout(states, rate)
        words = torch.empty((count + 3) // 4, dtype=torch.int64, device=states.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[:count].view(states.shape)
        kept = draws.ge_(dropped - DROPOUT_LEVELS // 2).to(states.dtype)
        return states * kept.mul_(DROPOUT_LEVELS / (DROPOUT_LEVELS - dropped))

    def attend(self, heads: Heads, queries: Tensor, keys: Keys, slots: Sequence[Tensor]) -> Tensor:
        """Of the first features of `queries`. One softmax covers the keys and the `slots`.

        A slot is one more key and value for each query, (batch, time, 2 × the keys' features).
        """
        if heads.group > 1:
            own, pairs = queries.tensor_split([heads.features], dim=2)
            queries = torch.cat([own, heads.ungrouped(pairs)], dim=2)
            keys = keys if keys.pairs is None else keys._replace(pairs=heads.ungrouped(keys.pairs))
            slots = list(map(heads.ungrouped, slots))
        if slots:
            return by_heads.attend_with_slots(heads, queries, keys, slots, self.drop)
        parts = heads.split(keys.spread(queries))
        if keys.pairs is None:
            return self.attend_heads(heads, keys.mask, parts)
        parts = parts[:, :1] if parts.size(1) > 1 else parts
        return keys.gather(self.attend_heads(heads, keys.mask, parts, heads.split(keys.pairs)))

    def attend_heads(self, heads: Heads, mask: Tensor | None, *parts: Tensor) -> Tensor:
        """Of queries, keys and values that are `split`, in one tensor or with the queries apart."""
        return by_heads.attend(heads, mask, parts, self.drop)

    def feed_back(self, own: Tensor, fed: Tensor, inputs: Tensor, gates: Tensor) -> Tensor:
        """g_loc · own + g_fb · fed for each head, where the gates are 2 sigmoid(G x).

        Args:
            own, fed: keys and values. The first may have other features before them.
            gates: G, (2 × heads, the first features of `inputs`), or one for each time.
        """
        logits = torch.einsum("...i,...gi->...g", inputs[:, :, : gates.size(-1)], gates)
        local, back = (2 * logits.sigmoid()).unflatten(2, (2, 1, -1, 1)).unbind(2)
        own, fed = (x.unflatten(2, (2, local.size(3), -1)) for x in (own[..., -fed.size(2) :], fed))
        return (local * own + back * fed).flatten(2)

    def halt(
        self, exits: Tensor, depth: int, states: Tensor, linear: torch.nn.Linear, threshold: float
    ) -> Tensor:
        """The (batch, time, 1) exits, lowered by a halting classifier that reads those at `depth`.

        With one output, a row leaves here if its sigmoid is above the threshold. With more, it
        leaves at the likeliest.
        """
        logits = F.linear(states, linear.weight, linear.bias).float()
        if linear.out_features > 1:
            return exits.minimum(logits.argmax(dim=2, keepdim=True) + 1)
        return exits.where(logits.sigmoid() <= threshold, exits.clamp(max=depth))

    def staying(self, exits: Tensor, depth: int) -> Rows | None:
        """The rows that leave above `depth`, or None for all. It waits for the device."""
        return Rows.above(exits, depth)


class Programs(Protocol):
    """What may do the work of a whole function of a stack in its place."""

    def run(
        self,
        stack: Any,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        context: Any,
        constants: tuple[Hashable, ...],
    ) -> Any:
        """As `function(stack, *inputs, context, *constants)`, or NotImplemented."""


class _Thread(threading.local):
    ops = Ops()


_thread = _Thread()


def ops() -> Ops:
    """Those that this thread is `using`, or else PyTorch's."""
    return _thread.ops


@contextmanager
def using(chosen: Ops) -> Iterator[None]:
    earlier, _thread.ops = _thread.ops, chosen
    try:
        yield
    finally:
        _thread.ops = earlier
