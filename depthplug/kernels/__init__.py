"""Faster ways to run the model of `nn`, which are swapped in when it is loaded."""
