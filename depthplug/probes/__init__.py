"""Looking inside a stack."""
