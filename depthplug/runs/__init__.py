"""What `train`, `retrofit` and `recipe` share: a folder to go on in, and their child processes."""
