"""Ranking a corpus's clips by how badly their text fits their audio."""
