"""A run's own copy of its held-out clips. They stay the same, and out of training, whatever happens to its data.

RUN/held-out.safetensors
  spans                               the stored bytes of up to MOST_CLIPS clips of each source, end to end
  sizes, milliseconds, speakers, keys an entry for each of those clips
  audio_hashes                        of every held-out clip, sorted
  metadata                            the format version, each clip's source, and the speakers that are held out
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tts_ds import console, storage
from tts_ds.data.plan import PlannedClips
from tts_ds.data.selection import KeptOut
from tts_ds.data.spans import Damage, SpanReader
from tts_ds.errors import UserError

FORMAT_VERSION = 1
MOST_CLIPS = 1024


def write_held_out(path: Path, reader: SpanReader, kept_out: KeptOut) -> None:
    sources = reader.sources
    parts = [PlannedClips.of(sources, number, each.selection.held_out_rows()) for number, each in enumerate(sources)]
    planned = PlannedClips.joined([part[np.argsort(part.keys)[:MOST_CLIPS]] for part in parts])
    spans = reader.read(planned)
    for span in spans:
        if isinstance(span, Damage):
            console.warn(f"A held-out clip is left out: {span}")
    planned = planned[np.flatnonzero([not isinstance(span, Damage) for span in spans])]
    whole = [span for span in spans if not isinstance(span, Damage)]
    owners = [sources[number] for number in planned.sources]
    tensors: dict[str, NDArray[Any]] = {
        "spans": np.frombuffer(b"".join(whole), np.uint8),
        "sizes": np.array([len(span) for span in whole], np.int64),
        "milliseconds": planned.milliseconds,
        "speakers": np.array([owner.speaker(row) for owner, row in zip(owners, planned.rows, strict=True)], np.int64),
        "keys": planned.keys,
        "audio_hashes": kept_out.audio_hashes,
    }
    facts = {"version": FORMAT_VERSION, "sources": [owner.name for owner in owners], "speakers": kept_out.speakers}
    storage.write_atomically(path, save(tensors, {"held_out": json.dumps(facts)}))


@dataclass(frozen=True)
class HeldOutClips:
    """The file, opened. Within a source the clips are in a random order, so its first few are a fair sample."""

    file: Any
    corpora: list[str]
    kept_out: KeptOut

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            file = safe_open(path, framework="np")
            facts = json.loads(file.metadata()["held_out"])
            if facts["version"] > FORMAT_VERSION:
                raise UserError(f"{path} has format {facts['version']}, from a newer tts_ds. Upgrade tts_ds.")
            return cls(file, facts["sources"], KeptOut(file.get_tensor("audio_hashes"), tuple(facts["speakers"])))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Restore it. If the run's data has never changed, deleting it will do."
            ) from error

    def column(self, name: str) -> NDArray[Any]:
        return self.file.get_tensor(name)

    def spans(self, places: Sequence[int]) -> list[bytes]:
        ends, sizes = np.cumsum(self.column("sizes")).tolist(), self.column("sizes").tolist()
        return [self.file.get_slice("spans")[ends[place] - sizes[place] : ends[place]].tobytes() for place in places]
