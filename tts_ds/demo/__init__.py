"""The corpus and the run behind `tts-ds demo`."""
