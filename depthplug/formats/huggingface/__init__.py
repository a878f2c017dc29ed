"""Hugging Face's folders and hub names. A family is a table of options and of weight names."""
