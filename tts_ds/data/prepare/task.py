"""Writing one shard from a fixed slice of the corpus. A task needs nothing from any other."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tts_ds.data.corpus import Entry
from tts_ds.data.prepare.clip import make_clip
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import ROW, Label, Part, row_of
from tts_ds.data.prepare.skipped import Skip
from tts_ds.data.shards import key_at, pack_sample


@dataclass(frozen=True)
class WriteShard:
    part: Part
    # The place in the corpus of the first entry. A clip's place is its key in the tar.
    start: int
    entries: list[Entry]
    sample_rate: int
    options: PrepareOptions

    def __call__(self, advance: Callable[[int], object]) -> None:
        rows = np.zeros(len(self.entries), ROW)
        labels: list[Label] = []
        skips: list[Skip] = []
        # The order is known only once every clip is decoded, and a shard can be gigabytes: the clips wait on disk.
        with tempfile.TemporaryFile(dir=self.part.folder) as spans:
            for place, entry in enumerate(self.entries, self.start):
                clip = make_clip(entry, self.sample_rate, self.options)
                advance(1)
                if isinstance(clip, Skip):
                    skips.append(clip)
                    continue
                sample = clip.sample
                span = pack_sample(key_at(place), sample, clip.extension, clip.seconds)
                rows[len(labels)] = row_of(spans.tell(), span, sample, clip.seconds, entry.quality, clip.audio_hash)
                labels.append(Label(entry.line, sample.source, sample.text, sample.speaker, sample.language))
                spans.write(span)
            # The plan reads runs of neighbours, and they batch well only if their lengths are alike.
            order = np.argsort(rows["milliseconds"][: len(labels)], kind="stable")
            self.part.finish(self.part.write_tar(spans, rows[order]), [labels[place] for place in order], skips)
