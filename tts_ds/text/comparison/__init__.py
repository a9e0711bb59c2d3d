"""Comparing a text with what a recogniser heard, so that only real differences of words count as errors."""
