"""The code that drives DeepSpeed. No other part of the package imports it."""
