"""Raw text inside fairseq's commands."""
