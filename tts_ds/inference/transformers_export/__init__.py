"""Exports an `lm` model with `model.layout=flat` as a folder that transformers loads with no code of ours."""
