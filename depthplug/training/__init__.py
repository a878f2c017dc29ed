"""From a budget of time to a run of fairseq-train, and from that to a model."""
