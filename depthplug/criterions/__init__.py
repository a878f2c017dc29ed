"""fairseq criterions: flags and logging around the losses."""
