"""Decoding, mel spectrograms and vocoders."""
