"""Scores, significance, the depth grid and its picture."""
