"""Translating a large file: in parts that outlast a kill, and on several ranks."""
