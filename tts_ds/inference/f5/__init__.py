"""Converts checkpoints of the f5-tts package, F5-TTS and E2 TTS alike, to bundles and back."""
