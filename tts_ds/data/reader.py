"""Planned clips, read by merged byte ranges and decoded."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_ds.audio.decode import AudioError, decode
from tts_ds.batch import Clip
from tts_ds.data.index import Index
from tts_ds.data.plan import PlannedClips
from tts_ds.data.shards import parse_sample
from tts_ds.data.sources import Source
from tts_ds.errors import UserError
from tts_ds.text.tokenizer import Tokenizer


def requests(sources: Sequence[Source], planned: PlannedClips) -> Iterator[NDArray[np.intp]]:
    """Places in `planned`, grouped into stretches that lie side by side in one shard."""
    for number in np.unique(planned.sources):
        places = np.flatnonzero(planned.sources == number)
        places = places[np.argsort(planned.rows[places], kind="stable")]
        rows = planned.rows[places]
        apart = (np.diff(rows) > 1) | (np.diff(sources[number].index.shard_numbers(rows)) > 0)
        yield from np.split(places, np.flatnonzero(apart) + 1)


class ClipReader:
    def __init__(self, sources: Sequence[Source], tokenizer: Tokenizer, sample_rate: int) -> None:
        self._sources = sources
        self._tokenizer = tokenizer
        self._sample_rate = sample_rate

    def read(self, planned: PlannedClips) -> list[Clip]:
        """The clips, in the order given."""
        clips = {}
        for places in requests(self._sources, planned):
            source, rows = self._sources[planned.sources[places[0]]], planned.rows[places]
            shard = source.index.shard_location(int(source.index.shard_numbers(rows[0])))
            try:
                for place, row, span in zip(places, rows, _spans(source.index, shard, rows), strict=True):
                    clips[place] = self._decode(source, span, row, int(planned.keys[place]))
            except (OSError, ValueError, AudioError) as error:
                raise UserError(f"The shard {shard} cannot be read ({error}). Restore it, then resume.") from error
        return [clips[place] for place in range(len(planned))]

    def _decode(self, source: Source, span: memoryview, row: int, key: int) -> Clip:
        index = source.index
        if zlib.crc32(span) != index["checksum"][row]:
            raise ValueError(f"the clip at byte {index['offset'][row]} is cut short or changed")
        sample = parse_sample(span)
        return Clip(
            waveform=decode(sample.audio, self._sample_rate),
            text=sample.text,
            tokens=self._tokenizer.encode(sample.text),
            source=sample.source,
            corpus=source.name,
            speaker=source.first_speaker + int(index["speaker"][row]),
            language=sample.language or "",
            key=key,
        )


def _spans(index: Index, shard: str, rows: NDArray[np.intp]) -> Iterator[memoryview]:
    offsets, sizes = index["offset"][rows].tolist(), index["size"][rows].tolist()
    with Path(shard).open("rb", buffering=0) as file:
        file.seek(offsets[0])
        content = memoryview(file.read(offsets[-1] + sizes[-1] - offsets[0]))
    for offset, size in zip(offsets, sizes, strict=True):
        yield content[offset - offsets[0] :][:size]
