"""Trains models: the loop, its callbacks, and everything that touches DeepSpeed."""
