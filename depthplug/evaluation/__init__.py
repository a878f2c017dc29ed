"""Measuring a model: scores, significance and the grid."""
