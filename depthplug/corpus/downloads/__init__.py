"""Getting public corpora."""
