"""Starts a run: finds the kind of start, resolves the recipe, opens the data, and makes the folder ready."""
