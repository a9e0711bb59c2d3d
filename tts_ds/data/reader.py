"""Planned clips, read by merged byte ranges and decoded."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_ds.audio.decode import AudioError, decode
from tts_ds.batch import Clip
from tts_ds.data.index import Index
from tts_ds.data.plan import PlannedClips
from tts_ds.data.shards import parse_sample
from tts_ds.errors import UserError
from tts_ds.text.tokenizer import Tokenizer


def requests(index: Index, rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Places in `rows`, grouped into stretches that lie side by side in one shard."""
    order = np.argsort(rows, kind="stable")
    apart = (np.diff(rows[order]) > 1) | (np.diff(index.shard_numbers(rows[order])) > 0)
    return np.split(order, np.flatnonzero(apart) + 1) if len(rows) else []


class ClipReader:
    def __init__(self, index: Index, tokenizer: Tokenizer, sample_rate: int) -> None:
        self._index = index
        self._tokenizer = tokenizer
        self._sample_rate = sample_rate

    def read(self, planned: PlannedClips) -> list[Clip]:
        """The clips, in the order given."""
        clips = {}
        for places in requests(self._index, planned.rows):
            shard = self._index.shard_location(int(self._index.shard_numbers(planned.rows[places[0]])))
            try:
                for place, span in zip(places, self._spans(shard, planned.rows[places]), strict=True):
                    clips[place] = self._decode(span, planned.rows[place], int(planned.keys[place]))
            except (OSError, ValueError, AudioError) as error:
                raise UserError(f"The shard {shard} cannot be read ({error}). Restore it, then resume.") from error
        return [clips[place] for place in range(len(planned))]

    def _spans(self, shard: str, rows: NDArray[np.intp]) -> Iterator[memoryview]:
        offsets, sizes = self._index["offset"][rows].tolist(), self._index["size"][rows].tolist()
        with Path(shard).open("rb", buffering=0) as file:
            file.seek(offsets[0])
            content = memoryview(file.read(offsets[-1] + sizes[-1] - offsets[0]))
        for offset, size in zip(offsets, sizes, strict=True):
            yield content[offset - offsets[0] :][:size]

    def _decode(self, span: memoryview, row: int, key: int) -> Clip:
        if zlib.crc32(span) != self._index["checksum"][row]:
            raise ValueError(f"the clip at byte {self._index['offset'][row]} is cut short or changed")
        sample = parse_sample(span)
        return Clip(
            waveform=decode(sample.audio, self._sample_rate),
            text=sample.text,
            tokens=self._tokenizer.encode(sample.text),
            source=sample.source,
            speaker=int(self._index["speaker"][row]),
            language=sample.language or "",
            key=key,
        )
