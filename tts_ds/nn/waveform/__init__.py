"""What families that make their own waveforms share: decoders, discriminators and their losses."""
