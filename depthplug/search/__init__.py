"""Beam search, in plain PyTorch, with fairseq's scores, length penalty and stopping rule."""
