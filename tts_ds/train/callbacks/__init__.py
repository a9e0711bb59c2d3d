"""Holds the callbacks that run between updates. docs/guides/callbacks.md shows how to add your own."""

from tts_ds.train.callbacks.base import Callback, Logger, UpdateResult

__all__ = ["Callback", "Logger", "UpdateResult"]
