"""The kernels of a training step on a CPU. Each leaves to PyTorch what it cannot take."""
