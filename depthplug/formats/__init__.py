"""Stored models, read without running anything that they hold."""
