"""Measuring a model: scores, significance, the grid, tuning, results and plots."""
