"""StyleTTS 2 (Li et al., 2023): speech from a sampled style, trained against a frozen model such as WavLM."""

from tts_ds.models.styletts2.family import StyleTTS2

__all__ = ["StyleTTS2"]
