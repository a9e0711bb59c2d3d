"""Text-to-speech pretraining on DeepSpeed. Importing this package loads neither torch nor DeepSpeed."""

from tts_ds.errors import UserError

__all__ = ["UserError"]
