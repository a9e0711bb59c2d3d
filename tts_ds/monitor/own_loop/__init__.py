"""The code that connects the monitor to a user's own PyTorch training loop."""
