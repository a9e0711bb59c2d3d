"""The loader, which turns sampled clips into decoded micro-batches."""
