"""The HTTP server of `tts-ds serve`."""
