"""The classifier's three products: to the logits, and from their gradient to its two factors."""

import torch
from torch import Tensor

from depthplug.kernels.training.products import multiplies, product

_ROOM = 2.0**14  # a quarter of the largest fp16


class Products:
    """Those of a (types, width) classifier, in `dtype`, for chunks of at most so many `rows`.

    The gradient is a difference of two distributions, so most entries are about 1 / types, where
    fp16 has few digits left. The loss scale cannot help, as it comes only in the backward pass. So
    the entries are scaled up first, as far as no product can overflow.
    """

    def __init__(self, classifier: Tensor, dtype: torch.dtype, rows: int) -> None:
        self._matrix, self._scale = classifier.to(dtype), None
        if dtype == torch.float16:
            largest = self._matrix.abs().amax().float().clamp(min=1)
            self._scale = (_ROOM / largest).clamp(max=max(len(classifier) / 128, 1))
        # Reused by every chunk: on a CPU, fresh pages cost more than filling them.
        self._narrow = self._matrix.new_empty(rows, len(classifier))
        self._wide = self._narrow.to(torch.promote_types(dtype, torch.float32))

    def logits(self, states: Tensor) -> Tensor:
        """Of (rows, width) states, in fp32 or wider. The next call overwrites them."""
        narrow = self._narrow[: len(states)]
        torch.mm(states.to(narrow.dtype), self._matrix.t(), out=narrow)
        return self._wide[: len(states)].copy_(narrow)

    def backward(self, gradient: Tensor, states: Tensor, total: Tensor) -> Tensor:
        """The states' part of a (rows, types) gradient. The classifier's is added to `total`."""
        narrow, scale = self._narrow[: len(states)], self._scale
        if scale is not None:
            torch.mul(gradient, scale, out=narrow)
            shrink = _ROOM / (scale * len(states) * states.abs().amax().float().clamp(min=1e-20))
            total.addcdiv_(narrow.t() @ (states.float() * shrink).to(narrow.dtype), scale * shrink)
            return (narrow @ self._matrix).float() / scale
        if total.dtype == narrow.dtype:
            total.addmm_(gradient.t(), states.to(total.dtype))
            return gradient @ self._matrix
        total += narrow.copy_(gradient).t() @ states.to(narrow.dtype)
        return narrow @ self._matrix


class _ByKernel(Products):
    def __init__(self, classifier: Tensor, dtype: torch.dtype, rows: int) -> None:
        self._matrix, self._dtype = classifier, dtype
        self._wide = classifier.new_empty(rows, len(classifier))

    def logits(self, states: Tensor) -> Tensor:
        return product(states, self._matrix, self._dtype, out=self._wide[: len(states)])

    def backward(self, gradient: Tensor, states: Tensor, total: Tensor) -> Tensor:
        product(gradient.t(), states.t(), self._dtype, out=total, adds=True)
        return product(gradient, self._matrix.t(), self._dtype)


def products_of(classifier: Tensor, dtype: torch.dtype, rows: int) -> Products:
    kind = _ByKernel if multiplies(dtype, classifier) else Products
    return kind(classifier.detach(), dtype, rows)
