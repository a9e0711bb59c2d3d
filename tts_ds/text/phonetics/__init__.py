"""Turning text into IPA phonemes with espeak-ng."""
