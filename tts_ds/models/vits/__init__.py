"""VITS (Kim et al., 2021): a conditional VAE from text to waveform, trained against discriminators."""

from tts_ds.models.vits.family import VITS

__all__ = ["VITS"]
