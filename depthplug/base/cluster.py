"""What a recipe and the training that it starts both read from their environment."""

import os

STOP_FILE = "DEPTHPLUG_STOP_FILE"
"""It names a file. Once that exists, training saves and ends with status 0."""


def slurm_gave_gpus() -> bool:
    return any(os.environ.get(f"SLURM_{one}") for one in ("JOB_GPUS", "STEP_GPUS", "GPUS_ON_NODE"))


def why_no_gpu(cuda_version: str | None) -> str:
    """For a PyTorch that was built with this CUDA, and finds too few GPUs."""
    if cuda_version is None:
        return "this PyTorch has no CUDA, so run `DEPTHPLUG_DEVICE=cuda scripts/setup.sh`"
    return f"check the job's --gres, and that the driver serves CUDA {cuda_version}"
