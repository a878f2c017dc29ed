"""The Python API, on which the commands are built: raw lines in, translations out."""
