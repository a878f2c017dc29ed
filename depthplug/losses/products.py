"""The two products that take a gradient from the logits to the states and to the classifier."""

import torch
from torch import Tensor

_ROOM = 2.0**14  # a quarter of the largest fp16


class LogitGradient:
    """A chunk's (rows, types) gradient, narrowed to the dtype of the (types, width) `matrix`.

    It is a difference of two distributions, so most entries are about 1 / types, where fp16 has
    few digits left. The loss scale cannot help, as it comes only in the backward pass. So the
    entries are scaled up first, as far as no product can overflow.
    """

    def __init__(self, matrix: Tensor) -> None:
        self._matrix, self._scale = matrix, None
        if matrix.dtype == torch.float16:
            largest = matrix.detach().abs().amax().float().clamp(min=1)
            self._scale = (_ROOM / largest).clamp(max=max(len(matrix) / 128, 1))

    def narrow(self, gradient: Tensor, out: Tensor) -> Tensor:
        """Into `out`, for the other methods."""
        if self._scale is None:
            return out.copy_(gradient)
        return torch.mul(gradient, self._scale, out=out)

    def of_states(self, narrowed: Tensor) -> Tensor:
        """(rows, width)."""
        product = narrowed @ self._matrix
        return product if self._scale is None else product.float() / self._scale

    def add_to_classifier(self, total: Tensor, narrowed: Tensor, states: Tensor) -> None:
        """To the (types, width) `total`, for (rows, width) `states`. Both may be wider."""
        if self._scale is not None:
            largest = states.abs().amax().float().clamp(min=1e-20)
            shrink = _ROOM / (self._scale * len(states) * largest)
            product = narrowed.t() @ (states.float() * shrink).to(narrowed.dtype)
            total.addcdiv_(product, self._scale * shrink)
        elif total.dtype == narrowed.dtype:
            total.addmm_(narrowed.t(), states.to(total.dtype))
        else:
            total += narrowed.t() @ states.to(narrowed.dtype)
