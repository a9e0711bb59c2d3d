"""Corpora, judges and helpers that several benchmarks share."""
