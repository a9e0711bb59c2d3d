"""The trial update that `doctor` runs to measure time and memory."""
