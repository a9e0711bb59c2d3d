"""Features that `tts-ds encode` has stored beside the audio. Nothing that `prepare` wrote is changed.

    SHARDS/features/NAME-EXTRACTOR-CHANNELS-HASH/
      shard-000000-CRC.tar ...   WebDataset tars of KEY.NAME.npy, which is (frames, channels), and the clip's KEY.json
      index/COLUMN.npy           offset, size and checksum, by the rows of the shards. A damaged clip has size 0.
      index.json                 the shards' Summary, with these tars and these Features; written last

HASH is of the extractor's weights and of the shards' fingerprint, so neither can change under a folder.
"""

import io
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.clip import FEATURES
from tts_ds.config.schema import DataConfig
from tts_ds.data.format import storage
from tts_ds.data.format.index import SUMMARY_FILE, Index
from tts_ds.data.format.sample import Sample
from tts_ds.errors import UserError
from tts_ds.features import Features
from tts_ds.utils.rng import key_of

FEATURES_FOLDER = "features"
_LARGEST_ARRAY_HEADER = 4096


def folder_name(name: str, features: Features, shards: Index) -> str:
    """Return the name of the folder in which these features of these shards are stored."""
    extractor = re.sub(r"[^\w.]+", "_", re.split("[/:]", features.extractor.rstrip("/"))[-1], flags=re.ASCII)
    return (
        f"{name}-{extractor[:60]}-{features.channels}-{key_of(features.digest, shards.summary.fingerprint) >> 32:08x}"
    )


def is_folder_name(text: str) -> bool:
    """Return whether a text has the form of the name of a folder of features."""
    return bool(re.fullmatch(r"\w+-[\w.]*-\d+-[0-9a-f]{8}", text))


def stored_features(shards: Index, name: str, data: DataConfig) -> tuple[list[Index], list[str]]:
    """Return the indexes of the finished folders of the features `name`, and the names of unfinished ones."""
    root = storage.joined(shards.location, FEATURES_FOLDER)
    # A web server need not list its folders.
    named = set(filter(is_folder_name, (data.codec or "").split(",")))
    finished, unfinished = [], []
    for folder in sorted(named.union(storage.names_in(root))):
        location = storage.joined(root, folder)
        if not folder.startswith(f"{name}-"):
            continue
        if not storage.exists(storage.joined(location, SUMMARY_FILE)):
            if folder not in named:
                unfinished.append(folder)
            continue
        index = Index(location, data)
        if index.summary.fingerprint != folder_name(name, index.summary.features.get(name, Features()), shards):
            raise UserError(f"{location} belongs to other shards. Move it away, and run `tts-ds encode` on these.")
        finished.append(index)
    return finished, unfinished


def frames_of(sample: Sample, name: str, kind: Features | None, stored: Features | None = None) -> NDArray[Any]:
    """Return a clip's stored features `name`, shaped (frames, channels). Raise ValueError if they do not fit.

    `kind` describes the features that the model takes, and `stored` those that the shards hold. Without `kind`, the
    array is returned as it was stored.
    """
    if FEATURES + name not in sample.features:
        raise ValueError(f"it has no readable KEY.{name}.npy, which the model reads")
    values = loaded_array(sample.features[FEATURES + name])
    if not kind:
        return values
    if sample.key or not stored:
        # A run's copy of a validation clip can outlive its shards, so the layout is told from the array itself.
        # `encode` stores frames first. In a tar from elsewhere, the longer side is taken for the frames.
        values = as_matrix(values)
        values = values if sample.key or len(values) >= values.shape[-1] else values.T
        stored = replace(kind, channels=max(kind.channels, values.shape[-1]))
    return checked_frames(values, stored, sample.seconds)[:, : kind.channels]


def loaded_array(content: bytes) -> NDArray[Any]:
    """Return the array in the bytes of a .npy file. Raise ValueError if they hold no array of numbers."""
    try:
        values = np.load(io.BytesIO(content), allow_pickle=False, max_header_size=_LARGEST_ARRAY_HEADER)
    except (EOFError, MemoryError, ValueError) as error:
        raise ValueError("its .npy member is not an array of numbers") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise ValueError("its .npy member is not an array of numbers")
    return np.atleast_1d(values)


def as_matrix(values: NDArray[Any]) -> NDArray[Any]:
    """Return the array with two dimensions, dropping the batch dimension of size 1 that a codec's output has."""
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    return values[:, None] if values.ndim == 1 else values


def checked_frames(values: NDArray[Any], features: Features, seconds: float | None) -> NDArray[Any]:
    """Return the array shaped (frames, channels).

    Raise ValueError unless its channels and values fit `features`, and its frames fit a clip of so many seconds.
    """
    values = as_matrix(values)
    values = values.T if features.channels_first or (features.channels == 1 and len(values) == 1) else values
    if values.ndim != 2 or values.shape[1] != features.channels or not len(values):
        raise ValueError(f"its features are {values.shape}, and (frames, {features.channels}) was expected")
    size = features.codebook_size
    if size and (values.dtype.kind not in "iu" or not 0 <= values.min() <= values.max() < size):
        found, codec = f"{values.min()} to {values.max()}", features.extractor or "a codec"
        raise ValueError(f"its codes run from {found}, and those of {codec} are whole numbers from 0 to {size - 1}")
    if seconds and features.frame_rate and abs(len(values) - seconds * features.frame_rate) > 3 + 0.1 * len(values):
        raise ValueError(f"it has {len(values)} frames in {seconds:g} s, which {features.extractor} would not give")
    return values
