"""Number formats: of decoding (--precision) and of training (--autocast)."""

import torch

from depthplug.base.errors import check_choice
from depthplug.nn.config import PRECISIONS


def precision_dtype(precision: str) -> torch.dtype:
    check_choice("precision", precision, PRECISIONS)
    dtype: torch.dtype = getattr(torch, PRECISIONS[precision])
    return dtype if dtype.is_floating_point else torch.float32


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 instructions. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return False
