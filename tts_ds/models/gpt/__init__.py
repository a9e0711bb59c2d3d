"""A GPT over discrete speech codes, after Tortoise (Betker, 2023)."""

from tts_ds.models.gpt.family import GPT

__all__ = ["GPT"]
