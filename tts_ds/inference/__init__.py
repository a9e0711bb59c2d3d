"""Speech from a trained model, without DeepSpeed."""
