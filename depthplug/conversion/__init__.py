"""Checkpoints made from others: averages, and exports of one cell."""
