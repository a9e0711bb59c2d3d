"""Measures and reports a run's set-up and speed."""
