"""Neural audio codecs and other extractors of stored features, and loading one by its name."""

import functools

from tts_ds.audio.codecs.base import Codec, Extractor
from tts_ds.audio.codecs.pretrained import TransformersCodec
from tts_ds.errors import UserError
from tts_ds.features import Features
from tts_ds.utils.files import user_path
from tts_ds.utils.imports import import_class

__all__ = ["Codec", "Extractor", "codec_of", "is_import_path", "load_extractor"]


def is_import_path(name: str) -> bool:
    """Return True if a name has the form package.module:Class, and is not an existing path."""
    return ":" in name and not user_path(name).exists()


def load_extractor(name: str, setting: str, revision: str = "") -> Extractor:
    """Load an extractor by hub name, folder or package.module:Class. `setting` is the flag or key that named it."""
    if is_import_path(name):
        extractor: Extractor = import_class(name, setting, Extractor)()
    else:
        extractor = TransformersCodec(name, setting, revision)
        name = str(user_path(name).resolve()) if user_path(name).is_dir() else name
    extractor.source = name
    return extractor.eval().requires_grad_(False)


@functools.lru_cache(maxsize=2)
def codec_of(features: Features) -> Codec:
    """Load the codec that made these features, or raise UserError if its weights have changed since."""
    codec = load_extractor(features.extractor, "The codec", features.revision)
    if not isinstance(codec, Codec):
        raise UserError(f"{features.extractor} has no `decode`, so its codes cannot be heard. Make it a Codec.")
    if codec.digest() != features.digest:
        raise UserError(
            f"The codec {features.extractor} is not the one that made this model's codes. Restore that one."
        )
    return codec
