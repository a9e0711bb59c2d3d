"""Grad-TTS (Popov et al., 2021): diffusion from a rough, aligned mel to a real one."""

from tts_ds.models.gradtts.family import GradTTS

__all__ = ["GradTTS"]
