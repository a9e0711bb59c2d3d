"""Measures of each clip, and near-duplicates."""
