"""What our tasks put around fairseq's datasets."""
