"""Flow matching with masked infilling: Voicebox, E2 TTS and F5-TTS."""

from tts_ds.models.flow.family import Flow

__all__ = ["Flow"]
