"""Synthesis with a trained model, and its export. Nothing here needs DeepSpeed."""
