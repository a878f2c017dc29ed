"""From bytes to lines, sentences and dictionary symbols, and back. It imports no fairseq."""
