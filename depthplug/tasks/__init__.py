"""fairseq tasks. Decoding flags live here, where fairseq's generation commands accept them."""
