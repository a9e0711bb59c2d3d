"""Exports a flat `lm` model as a folder that transformers loads with no code of ours."""
