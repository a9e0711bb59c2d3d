"""The vocoder family, which learns from audio alone to turn mels into sound."""

from tts_ds.models.vocoder.family import VocoderModel

__all__ = ["VocoderModel"]
