"""Indexing WebDataset tars from elsewhere where they lie, without copying their audio."""
