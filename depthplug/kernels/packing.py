"""Swapping a whole model's kernels for those of inference, and back."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from depthplug.kernels import native
from depthplug.kernels.calls import Calls
from depthplug.kernels.graphs import Graphs
from depthplug.kernels.matrices import Matrix, Panels, let_go
from depthplug.kernels.plain import PlainProduct, multiplies_int8
from depthplug.kernels.products import Product
from depthplug.nn.model import Model
from depthplug.nn.ops import Kernel
from depthplug.nn.projection import Projection
from depthplug.nn.stack import Stack

Stored = Tensor | Panels
"""A matrix as a file has it."""
_SHRUNK = 2.0**-6
_Owners = Sequence[nn.Linear | nn.Embedding]


def pack(
    model: Model, stored: Mapping[Tensor, Stored] | None = None, *, mapped: bool = False
) -> None:
    """Give the model's device and precision their kernels.

    Args:
        stored: the values of the `matrices`. Without it, they are the model's own as they are now.
        mapped: whether its tensors are a file's mapping, which nothing may keep.
    """
    packer = _Packer(model, stored or {}, mapped)
    for projection in sorted(projections(model), key=lambda one: -len(one.linears)):
        if (weight := projection.linears[0].weight) in (stored or ()) or not weight.is_meta:
            projection.kernel = packer.kernel(projection.linears)
    for stack in model.stacks.values():
        stack.table, stack.graphs = packer.kernel([stack.embed_tokens]), Graphs()
        stack.programs = Calls() if packer.by_c and stack.dtype is torch.float32 else None
        # Beside int8 weights, a batch's keys and values are most of what a step reads.
        stack.cache_dtype = torch.float16 if stack.programs and model.int8 else None
        stack.scale_stream(_SHRUNK if _is_shrunk(stack) else 1.0)


def _is_shrunk(stack: Stack) -> bool:
    """T5's stream outgrows fp16. Only norms read it, so all that is added to it can be shrunk."""
    config = stack.config
    is_plain = stack.embed_positions is None and not (
        config.normalize_embedding or config.is_recurrent
    )
    return (
        stack.dtype is torch.float16 and config.rms_norm and config.residual == "pre" and is_plain
    )


def unpack(model: Model) -> None:
    """Go back to the model's own weights."""
    for projection in projections(model):
        projection.kernel = None
    for stack in model.stacks.values():
        stack.table = stack.programs = stack.graphs = stack.cache_dtype = None
        stack.scale_stream(1.0)


def projections(model: nn.Module) -> Iterator[Projection]:
    for module in model.modules():
        yield from (one for one in vars(module).values() if isinstance(one, Projection))


def matrices(model: Model) -> set[Tensor]:
    """The parameters that only kernels read in a packed model."""
    tables = {stack.embed_tokens.weight for stack in model.stacks.values()}
    return tables | {linear.weight for one in projections(model) for linear in one.linears}


class _Packer:
    """It makes each matrix once, however many kernels read it."""

    def __init__(self, model: Model, stored: Mapping[Tensor, Stored], mapped: bool) -> None:
        stack = next(iter(model.stacks.values()))
        self._device, self._dtype, self._int8 = stack.device, stack.dtype, model.int8
        self._stored, self._mapped = stored, mapped
        self._shrunk = {
            one.weight
            for stack in filter(_is_shrunk, model.stacks.values())
            for name, one in stack.named_modules()
            if name.endswith(("out_proj", "fc2"))
        }
        is_cpu = self._device.type == "cpu"
        self.by_c = is_cpu and not _pytorch_has(self._dtype) and native.library() is not None
        self._kernels: dict[tuple[Tensor, ...], Kernel] = {}
        self._panels: dict[Tensor, Panels] = {}
        self._places: dict[Tensor, tuple[Matrix, int]] = {}  # in a matrix that may hold others

    def kernel(self, owners: _Owners) -> Kernel:
        """One for several layers must be asked for before one for some of them."""
        weights = tuple(one.weight for one in owners)
        biases = [bias.detach() for x in owners if (bias := getattr(x, "bias", None)) is not None]
        if weights[0] in self._shrunk:
            biases = [one * _SHRUNK for one in biases]
        if weights not in self._kernels:
            if self.by_c:
                parts = list(map(self._as_panels, weights))
                self._kernels[weights] = Product(parts, biases, self._dtype)
            else:
                bias = torch.cat(biases) if biases else None
                self._kernels[weights] = PlainProduct(self._as_rows(weights), bias, self._dtype)
        return self._kernels[weights]

    def _found(self, weight: Tensor) -> tuple[Stored, bool]:
        """Also whether it lies in a file's mapping."""
        found = self._stored.get(weight, weight.detach())
        if weight not in self._shrunk:
            return found, self._mapped
        return (found.matrix() if isinstance(found, Panels) else Matrix(found)).floats(
            torch.float32
        ) * _SHRUNK, False

    def _as_panels(self, weight: Tensor) -> Panels:
        if weight not in self._panels:
            found, mapped = self._found(weight)
            wanted = torch.int8 if self._int8 else torch.float32
            narrow = self._dtype is not torch.float32
            if isinstance(found, Panels) and (narrow or found.values.dtype != wanted):
                found, mapped = found.matrix().floats(torch.float32), False
            if narrow and isinstance(found, Tensor):  # It is rounded as an export's would be.
                found, mapped = found.to(self._dtype), False
            if isinstance(found, Tensor):
                found = Panels.packed(found, int8=self._int8, mapped=mapped)
            self._panels[weight] = found
        return self._panels[weight]

    def _as_rows(self, weights: Sequence[Tensor]) -> Matrix:
        if weights[0] not in self._places:
            parts = list(map(self._converted, weights))
            whole, start = parts[0] if len(parts) == 1 else Matrix.joined(parts), 0
            for weight in weights:
                self._places[weight], start = (whole, start), start + len(weight)
        whole, start = self._places[weights[0]]
        return whole.select(slice(start, start + sum(map(len, weights))))

    def _converted(self, weight: Tensor) -> Matrix:
        found, mapped = self._found(weight)
        if isinstance(found, Panels):
            matrix = found.matrix().to(self._device)
        else:
            matrix = Matrix(found.to(self._device, copy=weight in self._stored))
            if mapped:
                let_go(found)
        matrix = matrix.rounded() if self._int8 else matrix
        if self._int8 and multiplies_int8(self._device):
            return Matrix(matrix.values.contiguous(), matrix.scales)
        return Matrix(matrix.floats(self._dtype).contiguous())


def _pytorch_has(dtype: torch.dtype) -> bool:
    """Whether PyTorch is the better choice on a CPU. Without instructions, it emulates a type."""
    if dtype == torch.bfloat16:
        return torch.cpu._is_avx512_bf16_supported()
    if dtype == torch.float16:
        return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return dtype != torch.float32
