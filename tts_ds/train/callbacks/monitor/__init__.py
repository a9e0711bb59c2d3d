"""Runs the text monitor inside a training job."""
