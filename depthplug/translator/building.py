"""From stored weights to a model, without a weight that is initialised or held twice."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.folder import Export
from depthplug.formats.weights import fitting_weights
from depthplug.kernels.matrices import floats_of
from depthplug.kernels.packing import matrices, pack
from depthplug.nn.embeddings import SinusoidalPositions, sinusoids
from depthplug.nn.model import Model
from depthplug.text.vocabulary import Vocabulary

ModelT = TypeVar("ModelT", bound=Model)

_INITIALISERS = {"uniform_", "normal_", "kaiming_uniform_", "zero_", "fill_", "mul_", "__setitem__"}


class _WithoutValues(TorchFunctionMode):
    """Puts empty tensors on the meta device, and skips what would fill them.

    That device's own arithmetic would take a second to import. No random number is drawn.
    """

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.empty:
            kwargs = {**kwargs, "device": "meta"}
        elif getattr(function, "__name__", None) in _INITIALISERS:
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta or function.__name__.endswith(("uniform_", "normal_")):
                return tensor
        return function(*args, **kwargs)


def build_model(
    kind: type[ModelT],
    checkpoint: Checkpoint,
    vocabulary: Vocabulary,
    device: torch.device,
    precision: str | None,
) -> ModelT:
    """With a `precision`, only its kernels hold its matrices. Without, it is a plain fp32 model."""
    with _WithoutValues():
        model = kind.from_options(checkpoint.options, *vocabulary.indexed(), vocabulary.pairs)
    model.adopt(checkpoint.traits)
    absent: tuple[str, ...] = ()
    if isinstance(checkpoint, Export):
        absent = checkpoint.absent
        for stack, ceiling in zip(model.stacks.values(), checkpoint.ceilings, strict=True):
            stack.ceiling = ceiling
    weights = fitting_weights(model, checkpoint.weights, absent=absent)
    named = model.named_parameters(remove_duplicate=False)
    stored: dict[Tensor, Any] = {one: weights[name] for name, one in named if name in weights}
    for_kernels = set() if precision is None else matrices(model)
    for parameter, found in stored.items():
        if parameter not in for_kernels:
            value = floats_of(found).to(
                device, torch.float32, copy=True, memory_format=torch.contiguous_format
            )
            torch.utils.swap_tensors(
                parameter, nn.Parameter(value, requires_grad=precision is None)
            )
    tables = dict(checkpoint.sinusoids) if isinstance(checkpoint, Export) else {}
    for stack in model.stacks.values():
        stack.version = stack.version.to(device)
        if isinstance(positions := stack.embed_positions, SinusoidalPositions):
            if (shape := positions.table.shape) not in tables:
                tables[shape] = sinusoids(shape[0], shape[1], stack.pad)
            positions.table = tables[shape] = tables[shape].to(device)
    model.eval()
    if precision is not None:
        model.set_precision(precision)
        pack(model, stored, mapped=checkpoint.mapped)
    return model
