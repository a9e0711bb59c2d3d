"""Whether a run is learning its text, and why not."""
