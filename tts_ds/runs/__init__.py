"""Reads and lays out what a run stores: its folder, checkpoints and logs."""
