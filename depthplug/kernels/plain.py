"""Matrix products by PyTorch, for a GPU and for whatever the C kernels do not serve.

In int8, each row of states has its own scale. One for a whole batch would take fewer operations,
but a sentence's rounding would then depend on its neighbours.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels.matrices import LEVELS, Matrix


def multiplies_int8(device: torch.device) -> bool:
    """On a CPU without VNNI, PyTorch's product is a plain loop, or overflows."""
    return device.type == "cuda" or (device.type == "cpu" and torch.cpu._is_vnni_supported())


def _int8_limits(device: torch.device) -> tuple[int, int]:
    """The fewest rows that `torch._int_mm` takes, and what must divide its other sizes."""
    return (1, 1) if device.type == "cpu" else (24, 8)


class PlainProduct:
    """For states of `dtype`. It shares the memory of `matrix`."""

    def __init__(self, matrix: Matrix, bias: Tensor | None, dtype: torch.dtype) -> None:
        self._outputs, self._inputs = matrix.values.shape
        if matrix.scales is not None:
            self._fewest_rows, multiple = _int8_limits(matrix.values.device)
            values = _padded(matrix.values, -self._outputs % multiple, -self._inputs % multiple)
            matrix = Matrix(values, matrix.scales)
        self._matrix, self._bias, self._dtype = matrix, bias, dtype

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., outputs)."""
        weight, scales = self._matrix
        if scales is None:
            return F.linear(states, weight, self._bias)
        rows = states.reshape(-1, self._inputs).float()
        steps = rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-30) / LEVELS
        whole = (rows / steps).round_().to(torch.int8)
        whole = _padded(whole, max(self._fewest_rows - len(rows), 0), weight.size(1) - self._inputs)
        output = torch._int_mm(whole, weight.t())[: len(rows), : self._outputs] * scales * steps
        output = output if self._bias is None else output.add_(self._bias)
        return output.view(*states.shape[:-1], -1).to(self._dtype)

    def rows(self, outputs: Tensor) -> Tensor:
        """The (..., inputs) weights of some (...) outputs, as a table of embeddings gives them."""
        return self._matrix.select(outputs).floats(self._dtype)[..., : self._inputs]

    def part(self, outputs: Tensor) -> "PlainProduct":
        """The product for some (places,) among the outputs."""
        values, scales = self._matrix.select(outputs)
        bias = None if self._bias is None else self._bias[outputs]
        return PlainProduct(Matrix(values[:, : self._inputs], scales), bias, self._dtype)

    @property
    def rounded(self) -> "PlainProduct":
        """PyTorch's int8 is no faster for few rows."""
        return self


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    return F.pad(matrix, (0, columns, 0, rows)) if rows or columns else matrix
