"""The least time that decoding could take if only its weight matrices counted: the roofline."""

import functools
import time
from collections.abc import Callable

import torch
from timing import synchronize

from depthplug.kernels import native
from depthplug.kernels.matrices import Matrix, Panels
from depthplug.kernels.plain import PlainProduct
from depthplug.kernels.products import Product
from depthplug.nn.model_config import Options
from depthplug.nn.precision import precision_dtype

_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}
_LEAST_SECONDS = 0.6  # Threads that have slept may share one core at first.


def _best_seconds(work: Callable[[], object], device: str) -> float:
    seconds, end = list[float](), time.perf_counter() + _LEAST_SECONDS
    while len(seconds) < 12 or time.perf_counter() < end:
        started = time.perf_counter()
        work()
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return min(seconds)


@functools.cache
def bandwidth(megabytes: int, device: str) -> float:
    """Bytes a second, reading a buffer of this size again and again. A cache may hold it."""
    buffer = torch.ones(megabytes, 2**18, device=device)
    return buffer.nbytes / _best_seconds(buffer.sum, device)


@functools.cache
def matrix_rate(precision: str, device: str) -> float:
    """Multiply-adds a second, in one large product by the best kernel."""
    size = 1024 if device == "cpu" else 8192
    weight = torch.randn(size, size, dtype=precision_dtype(precision), device=device)
    matrix = Matrix(weight).rounded() if precision == "int8" else Matrix(weight)
    by_c = native.supports(weight)
    kernel = Product([Panels.of(matrix)], []) if by_c else PlainProduct(matrix, None, weight.dtype)
    return size**3 / _best_seconds(lambda: kernel(weight), device)


def least_seconds(
    options: Options,
    cell: tuple[int, int],
    precision: str,
    device: str,
    *,
    types: int,
    source_tokens: int,
    rows: list[int],
) -> float:
    """Of one batch, with `rows` hypotheses in each step and `types` columns in the classifier."""

    def product(weights: int, count: int) -> float:
        size = weights * _BYTES[precision]
        reading = size / bandwidth(max(size >> 20, 1), device)
        return max(reading, weights * count / matrix_rate(precision, device))

    (n, m), source, target = cell, options["encoder_embed_dim"], options["decoder_embed_dim"]
    once = (
        n * source * (4 * source + 2 * options["encoder_ffn_embed_dim"]) + m * 2 * source * target
    )
    each_step = m * target * (6 * target + 2 * options["decoder_ffn_embed_dim"]) + types * target
    return product(once, source_tokens) + sum(product(each_step, count) for count in rows)
