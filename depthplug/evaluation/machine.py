"""The hardware and software behind a timing."""

import platform
import re
from pathlib import Path

import torch


def describe_machine(device: torch.device) -> str:
    """One line, such as "AMD EPYC (AVX2), 2 threads, PyTorch 2.10.0"."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.is_file() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    return (
        f"{processor} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}"
    )
