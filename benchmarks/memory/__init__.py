"""Benchmarks that measure memory."""
