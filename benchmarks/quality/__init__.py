"""Benchmarks that measure how good the speech, the verdicts and the cuts are."""
