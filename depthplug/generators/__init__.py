"""Generators for fairseq's commands: our search where it applies, fairseq's for the rest."""
