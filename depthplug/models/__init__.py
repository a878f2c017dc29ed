"""The model as fairseq sees it: flags, registration and thin adapters."""
