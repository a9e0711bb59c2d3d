"""Choosing the clips of each update, and sharing them among the ranks."""
