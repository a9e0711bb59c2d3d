"""Writing one shard from a fixed slice of the corpus. A task needs nothing from any other."""

import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tts_ds.data.corpus import Entry
from tts_ds.data.prepare.clip import make_clip
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import ROW, Label, Part
from tts_ds.data.prepare.skipped import Skip
from tts_ds.data.shards import pack_sample
from tts_ds.rng import key_of


@dataclass(frozen=True)
class Task:
    part: Part
    # The place in the corpus of the first entry. A clip's place is its key in the tar.
    start: int
    entries: list[Entry]
    sample_rate: int
    options: PrepareOptions


def write_shard(task: Task, on_entry: Callable[[], object]) -> None:
    rows = np.zeros(len(task.entries), ROW)
    labels: list[Label] = []
    skips: list[Skip] = []
    # The order is known only once every clip is decoded, and a shard can be gigabytes: the clips wait on disk.
    with tempfile.TemporaryFile(dir=task.part.folder) as spans:
        for place, entry in enumerate(task.entries, task.start):
            clip = make_clip(entry, task.sample_rate, task.options)
            on_entry()
            if isinstance(clip, Skip):
                skips.append(clip)
                continue
            span = pack_sample(f"{place:09d}", clip.sample, clip.extension, clip.seconds)
            row = {
                "offset": spans.tell(),
                "size": len(span),
                "checksum": zlib.crc32(span),
                "milliseconds": round(clip.seconds * 1000),
                "characters": len(entry.text),
                "quality": entry.quality,
                "audio_hash": clip.audio_hash,
                "source_hash": key_of(clip.sample.source),
            }
            rows[len(labels)] = tuple(row[name] for name in ROW.names or ())
            labels.append(Label(entry.line, clip.sample.source, entry.text, entry.speaker, entry.language))
            spans.write(span)
        # The plan reads runs of neighbours, and they batch well only if their lengths are alike.
        order = np.argsort(rows["milliseconds"][: len(labels)], kind="stable")
        task.part.write(spans, rows[order], [labels[place] for place in order], skips)
