"""Extracting features from a corpus, a slice at a time. Threads decode the next batches while the device works."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.codecs import Extractor
from tts_ds.audio.decode import AudioError, decode
from tts_ds.config.schema import DataConfig
from tts_ds.data.format.sample import Sample, parse_sample
from tts_ds.data.loading.fetch import Damage, damage_of, fetch_rows
from tts_ds.data.sampling.balance import Packer
from tts_ds.encode.store import Encoded, FeatureStore
from tts_ds.errors import UserError
from tts_ds.jobs.read_ahead import decoding_threads, read_ahead
from tts_ds.utils.console import log

# More damaged clips than this in one part mean that a shard is missing or cut short. The command then stops, because
# finished features cannot be amended.
_MOST_DAMAGED_SHARE, _FEWEST_DAMAGED = 0.05, 2


class _DecodedClip(NamedTuple):
    """A clip's row, its labels without the stored audio, and its waveform at the extractor's sample rate."""

    row: int
    sample: Sample
    waveform: NDArray[np.float32]


class PartEncoder:
    """Runs a feature extractor over slices of a corpus, in batches, and stores the features of each slice."""

    def __init__(self, store: FeatureStore, extractor: Extractor, device: torch.device, batch_seconds: float) -> None:
        self._store, self._extractor, self._device = store, extractor, device
        self._packer = Packer(1000 * batch_seconds)

    def encode(self, parts: Sequence[int]) -> Iterator[int]:
        """Encode and store these numbered slices of the corpus, and yield the number of each once it is stored."""
        decoded = read_ahead(
            lambda batch: (batch[0], self._read(batch[1])),
            self._unfinished_batches(parts),
            decoding_threads(self._device.type),
        )
        for part, batches in groupby(decoded, lambda batch: batch[0]):
            encoded: list[Encoded] = []
            damaged: list[Damage] = []
            for _, clips in batches:
                damaged += [clip for clip in clips if isinstance(clip, Damage)]
                if readable := [clip for clip in clips if isinstance(clip, _DecodedClip)]:
                    encoded += self._encoded(readable)
            if len(damaged) > max(_FEWEST_DAMAGED, _MOST_DAMAGED_SHARE * len(self._store.rows(part))) or not encoded:
                raise UserError(
                    f"Too many clips are damaged to go on. For example, {damaged[0]}. "
                    "Restore that shard, and run this again."
                )
            for damage in damaged:
                log.warning(f"A clip is left out: {damage}")
            self._store.write_part(part, encoded)
            yield part

    def _encoded(self, clips: list[_DecodedClip]) -> Iterator[Encoded]:
        """Yield the features of a batch of clips. Codes get the smallest signed integer type that holds them."""
        features = self._store.features
        arrays = self._extractor.encode_clips([clip.waveform for clip in clips], self._device)
        for clip, array in zip(clips, arrays, strict=True):
            values = array[:, : features.channels]
            if size := features.codebook_size:
                if values.is_floating_point() or not 0 <= values.min() <= values.max() < size:
                    raise UserError(f"{features.extractor} gave codes that are not from 0 to {size - 1}. Check it.")
                yield Encoded(clip.row, clip.sample, values.numpy().astype(np.min_scalar_type(-size)))
            else:
                yield Encoded(clip.row, clip.sample, (values.float() if values.is_floating_point() else values).numpy())

    def _unfinished_batches(self, parts: Sequence[int]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Yield each batch's rows with the number of its slice of the corpus, skipping slices already stored."""
        for part in parts:
            if not self._store.has_part(part):
                for rows in self._batches(part):
                    yield part, rows

    def _batches(self, part: int) -> list[NDArray[np.intp]]:
        """Return the rows of one slice of the corpus in batches of similar length.

        They depend on the slice alone, so every rank would pad a clip alike.
        """
        rows = np.array(self._store.rows(part))
        lengths = self._store.shards["milliseconds"][rows].astype(np.int64)
        order = np.argsort(-lengths, kind="stable")
        return [rows[order[cut]] for cut in self._packer.cuts(lengths[order])]

    def _read(self, rows: NDArray[np.intp]) -> list[_DecodedClip | Damage]:
        """Fetch and decode the clips at these rows. A clip that cannot be read gives its Damage."""
        index = self._store.shards
        clips: list[_DecodedClip | Damage] = []
        for row, span in zip(rows.tolist(), fetch_rows(index, rows, DataConfig.retry_seconds), strict=True):
            if isinstance(span, Damage):
                clips.append(span)
                continue
            try:
                sample = parse_sample(span)
                waveform = decode(sample.audio, self._extractor.sample_rate)
                clips.append(_DecodedClip(row, dataclasses.replace(sample, audio=b"", features={}), waveform))
            except (ValueError, AudioError) as error:
                clips.append(damage_of(index, row, getattr(error, "detail", str(error))))
        return clips
