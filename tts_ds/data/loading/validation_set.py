"""A run's own copy of its validation clips. They stay the same, and out of training, whatever happens to its data.

RUN/held-out.safetensors
  spans                               the stored bytes of up to MOST_CLIPS clips of each source, end to end
  sizes, milliseconds, speakers, keys an entry for each of those clips
  audio_hashes                        of every validation clip, sorted
  metadata                            the format version, each clip's source and language, and the validation speakers
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tts_ds.clip import Clip
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import Damage, damage_of
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source
from tts_ds.errors import UserError, check_version
from tts_ds.text.languages import tag_or_label
from tts_ds.text.voices import UnreadableTextError
from tts_ds.utils import files
from tts_ds.utils.console import log
from tts_ds.utils.groups import in_turns

FORMAT_VERSION = 2
MOST_CLIPS = 1024


def write_validation_set(path: Path, reader: ClipReader, kept_out: KeptOut) -> None:
    sources = reader.spans.sources
    parts = [SampledClips.of(sources, number, each.selection.validation_rows()) for number, each in enumerate(sources)]
    sampled = SampledClips.joined([_some_of(part, source) for part, source in zip(parts, sources, strict=True)])
    spans = reader.spans.read(sampled)
    for place, (number, row) in enumerate(zip(sampled.sources.tolist(), sampled.rows.tolist(), strict=True)):
        try:
            if not isinstance(span := spans[place], Damage):
                reader.check(span, sources[number].name, sources[number].language(row))
        except (UnreadableTextError, ValueError) as error:
            spans[place] = damage_of(sources[number].index, row, getattr(error, "detail", str(error)))
        if isinstance(span := spans[place], Damage):
            log.warning(f"A validation clip is left out: {span}")
    sampled = sampled[np.flatnonzero([not isinstance(span, Damage) for span in spans])]
    whole = [span for span in spans if not isinstance(span, Damage)]
    owners = [sources[number] for number in sampled.sources]
    tensors: dict[str, NDArray[Any]] = {
        "spans": np.frombuffer(b"".join(whole), np.uint8),
        "sizes": np.array([len(span) for span in whole], np.int64),
        "milliseconds": sampled.milliseconds,
        "speakers": np.array([owner.speaker(row) for owner, row in zip(owners, sampled.rows, strict=True)], np.int64),
        "keys": sampled.keys,
        "audio_hashes": kept_out.audio_hashes,
    }
    facts = {"version": FORMAT_VERSION, "sources": [owner.name for owner in owners], "speakers": kept_out.speakers}
    facts["languages"] = [owner.language(row) for owner, row in zip(owners, sampled.rows, strict=True)]
    files.write_atomically(path, save(tensors, {"held_out": json.dumps(facts)}))


def _some_of(clips: SampledClips, source: Source) -> SampledClips:
    """In a random order, in which no language is cut off for being rare."""
    clips = clips[np.argsort(clips.keys)]
    return clips[np.sort(in_turns(source.index["language"][clips.rows].tolist())[:MOST_CLIPS])]


@dataclass(frozen=True)
class ValidationSet:
    """The file, opened. Within a source the clips are in a random order, so its first few are a fair sample."""

    file: Any
    corpora: list[str]
    languages: list[str]
    kept_out: KeptOut

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            file = safe_open(path, framework="np")
            facts = json.loads(file.metadata()["held_out"])
            check_version(path, facts["version"], FORMAT_VERSION)
            # In format 1, a clip's own bytes always state its language.
            languages = facts.get("languages", [""] * len(facts["sources"]))
            return cls(
                file, facts["sources"], languages, KeptOut(file.get_tensor("audio_hashes"), tuple(facts["speakers"]))
            )
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Restore it. If the run's data has never changed, deleting it will do."
            ) from error

    def places_in_source(self) -> NDArray[np.intp]:
        corpora = np.array(self.corpora, dtype=str)
        return np.arange(len(corpora)) - np.searchsorted(corpora, corpora)

    @cached_property
    def origins(self) -> list[tuple[str, str]]:
        """Each clip's source and language."""
        return list(zip(self.corpora, map(tag_or_label, self.languages), strict=True))

    def column(self, name: str) -> NDArray[Any]:
        return self.file.get_tensor(name)

    def decoded(self, places: Sequence[int], reader: ClipReader) -> list[Clip]:
        speakers, keys = (self.column(name)[list(places)].tolist() for name in ("speakers", "keys"))
        corpora, languages = ([labels[place] for place in places] for labels in (self.corpora, self.languages))
        return list(map(reader.decode, self.spans(places), corpora, speakers, keys, languages))

    def spans(self, places: Sequence[int]) -> list[bytes]:
        return list(self.each_span(places))

    def each_span(self, places: Sequence[int]) -> Iterator[bytes]:
        ends, sizes = np.cumsum(self.column("sizes")).tolist(), self.column("sizes").tolist()
        return (self.file.get_slice("spans")[ends[place] - sizes[place] : ends[place]].tobytes() for place in places)
