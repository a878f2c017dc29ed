"""What is not language is kept from the model, and put back into its output."""
