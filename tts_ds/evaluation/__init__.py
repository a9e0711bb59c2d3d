"""Measuring how good a model's speech is, by a recogniser's error rates and by distances from real recordings."""
