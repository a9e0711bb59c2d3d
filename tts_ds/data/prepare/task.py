"""Writing one shard from a fixed slice of the corpus. A task needs nothing from any other."""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tts_ds.data.corpus import Entry
from tts_ds.data.format.sample import END_OF_SHARD, key_at, span_of
from tts_ds.data.prepare.clip import make_clip
from tts_ds.data.prepare.contents import Label
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import ROW, Part, row_of
from tts_ds.data.prepare.skipped import Skip
from tts_ds.utils.files import publish

# Clips wait in memory until they have so many bytes, and are then sorted by length and written.
_SORTED_BYTES = 128 << 20


class _PackedClip(NamedTuple):
    """A clip's bytes in the tar, its row of the index, whose offset is not yet known, and its label."""

    span: bytes
    row: np.void
    label: Label


@dataclass(frozen=True)
class WriteShard:
    """The task that writes the clips of some entries of a list into one shard."""

    part: Part
    # The position of the first entry in the corpus. A clip's position is its key in the tar.
    start: int
    entries: list[Entry]
    options: PrepareOptions

    def __call__(self, advance: Callable[[int], object]) -> None:
        rows, labels, skips = [], [], list[Skip]()
        stamp = stamp_of(self.entries)
        # The name is unique, as a task that Slurm has given up on may still be writing.
        temporary = self.part.tar.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            with temporary.open("wb") as tar:
                for span, row, label in _sorted_in_runs(self._packed_clips(skips, advance)):
                    row["offset"] = tar.tell()
                    tar.write(span)
                    rows.append(row)
                    labels.append(label)
                tar.write(END_OF_SHARD)
            publish(temporary, self.part.tar)
        finally:
            temporary.unlink(missing_ok=True)
        self.part.finish(np.array(rows, ROW), labels, skips, stamp)

    def _packed_clips(self, skips: list[Skip], advance: Callable[[int], object]) -> Iterator[_PackedClip]:
        """Yield the clip of each entry that can be used, and add the other entries to `skips`."""
        for position, entry in enumerate(self.entries, self.start):
            clip = make_clip(entry, self.options)
            advance(1)
            if isinstance(clip, Skip):
                skips.append(clip)
                continue
            span = span_of(key_at(position), clip.sample, {clip.extension: clip.sample.audio}, clip.seconds)
            row = row_of(0, span, clip.sample, clip.seconds, entry.quality, clip.audio_hash)
            yield _PackedClip(span, row, Label.of(entry.line, clip.sample, clip.sample_rate, entry.numbers))


def _sorted_in_runs(clips: Iterator[_PackedClip]) -> Iterator[_PackedClip]:
    """Yield the clips in sequences that fit in memory, sorted by length: up, then down, and so on.

    The sampler reads neighbouring clips together, and they batch well only if their lengths are alike.
    """
    run, size, is_falling = [], 0, False
    for clip in clips:
        run.append(clip)
        size += len(clip.span)
        if size >= _SORTED_BYTES:
            yield from sorted(run, key=_length, reverse=is_falling)
            run, size, is_falling = [], 0, not is_falling
    yield from sorted(run, key=_length, reverse=is_falling)


def _length(clip: _PackedClip) -> int:
    return int(clip.row["milliseconds"])


def stamp_of(entries: Iterable[Entry]) -> str:
    """Return a hash of the sizes and times of the entries' audio files.

    It changes when one of them is replaced, appears or goes.
    """
    digest = hashlib.blake2b(digest_size=8)
    for entry in entries:
        path = entry.packed.path if entry.packed else (found := entry.audio and entry.find_audio()) and found[1]
        with suppress(OSError):
            digest.update(f"{(status := path.stat()).st_size} {status.st_mtime_ns}".encode() if path else b"")
        digest.update(b"|")
    return digest.hexdigest()
