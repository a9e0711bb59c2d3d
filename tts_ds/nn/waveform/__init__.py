"""The decoders, discriminators and losses of families that make their own waveforms."""
