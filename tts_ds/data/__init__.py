"""Corpus readers, shards, their index, the plan of updates and the loader."""
