"""Writing one shard from a fixed slice of the corpus. A task needs nothing from any other."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tts_ds.data.corpus import Entry
from tts_ds.data.format.sample import as_webdataset, key_at
from tts_ds.data.prepare.clip import make_clip
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import ROW, Label, Part, row_of
from tts_ds.data.prepare.skipped import Skip


@dataclass(frozen=True)
class WriteShard:
    part: Part
    # The place in the corpus of the first entry. A clip's place is its key in the tar.
    start: int
    entries: list[Entry]
    options: PrepareOptions

    def __call__(self, advance: Callable[[int], object]) -> None:
        from webdataset import TarWriter

        rows = np.zeros(len(self.entries), ROW)
        labels: list[Label] = []
        skips: list[Skip] = []
        stamp = stamp_of(self.entries)
        # The order is known only once every clip is decoded, and a shard can be gigabytes: the clips wait on disk.
        with tempfile.TemporaryFile(dir=self.part.folder) as spans:
            with TarWriter(spans, user="", group="", mode=0o644, mtime=0, encoder=False) as writer:
                for place, entry in enumerate(self.entries, self.start):
                    clip = make_clip(entry, self.options)
                    advance(1)
                    if isinstance(clip, Skip):
                        skips.append(clip)
                        continue
                    sample, start = clip.sample, writer.tarstream.offset
                    writer.write(as_webdataset(key_at(place), sample, {clip.extension: sample.audio}, clip.seconds))
                    end = writer.tarstream.offset
                    rows[len(labels)] = row_of(start, end, sample, clip.seconds, entry.quality, clip.audio_hash)
                    labels.append(Label.of(entry.line, sample, clip.sample_rate, entry.numbers))
            # The sampler reads runs of neighbours, and they batch well only if their lengths are alike.
            order = np.argsort(rows["milliseconds"][: len(labels)], kind="stable")
            rows = self.part.write_tar(spans, rows[order])
        self.part.finish(rows, [labels[place] for place in order], skips, stamp)


def stamp_of(entries: Iterable[Entry]) -> str:
    """It changes when an audio file is replaced, appears or goes."""
    digest = hashlib.blake2b(digest_size=8)
    for entry in entries:
        path = entry.packed.path if entry.packed else (found := entry.audio and entry.find_audio()) and found[1]
        with suppress(OSError):
            digest.update(f"{(status := path.stat()).st_size} {status.st_mtime_ns}".encode() if path else b"")
        digest.update(b"|")
    return digest.hexdigest()
