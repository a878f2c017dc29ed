"""Training losses, in plain PyTorch. Values are in nats, summed over tokens."""
