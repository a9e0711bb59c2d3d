"""Stores random codes beside made-up shards, so that a run can be planned before its corpus is encoded."""

import math
from dataclasses import replace

import numpy as np

from tts_ds.audio.codecs import load_extractor
from tts_ds.data.format.index import Index
from tts_ds.data.format.sample import parse_sample
from tts_ds.data.loading.fetch import Damage, fetch_rows
from tts_ds.encode.options import DEFAULT_CODEBOOKS
from tts_ds.encode.store import Encoded, FeatureStore
from tts_ds.errors import UserError
from tts_ds.features import CODES, Features

# The shape of Mimi's codes, so that a plan needs no download.
_MIMI = Features("kyutai/mimi", "", "0" * 64, DEFAULT_CODEBOOKS, 2048, 12.5, 24_000)


def store_random_features(index: Index, name: str, codec: str | None) -> None:
    """Store random features of this name for every clip, in the shape of the codec's codes, or else of Mimi's."""
    if name != CODES:
        raise UserError(f"The model reads stored {name}, which --hours cannot make up. Give data.path instead.")
    features = load_extractor(codec, "data.codec").features() if codec else _MIMI
    store = FeatureStore(index, CODES, features, min(features.channels, DEFAULT_CODEBOOKS))
    random = np.random.default_rng(0)
    for part in range(store.parts):
        rows, clips = np.array(store.rows(part)), []
        for row, span in zip(rows.tolist(), fetch_rows(index, rows, 0), strict=True):
            assert not isinstance(span, Damage)
            frames = math.ceil(int(index["milliseconds"][row]) / 1000 * features.frame_rate)
            codes = random.integers(features.codebook_size, size=(frames, store.features.channels))
            sample = replace(parse_sample(span), audio=b"")
            clips.append(Encoded(row, sample, codes.astype(np.min_scalar_type(-features.codebook_size))))
        store.write_part(part, clips)
    store.finish()
