"""The model as fairseq sees it: flags, presets, checkpoints and thin adapters."""
