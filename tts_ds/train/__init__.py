"""The training loop and everything that touches DeepSpeed."""
