"""Saves checkpoints, and fits a saved one to a model that has grown."""
