"""Finding the set-up that meets a budget of BLEU or time."""
