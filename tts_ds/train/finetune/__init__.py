"""Starts a run from the weights of a trained model."""
