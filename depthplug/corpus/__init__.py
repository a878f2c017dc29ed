"""From users' text to prepared data: cleaning, subwords and binarising."""
