"""Stored models, which are read without running anything that they hold."""
