"""Users' text: reading, cleaning, subwords, binarising and downloads."""
