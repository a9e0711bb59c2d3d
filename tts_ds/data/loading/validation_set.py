"""A run's own copy of its validation clips. They stay the same, and out of training, whatever happens to its data.

RUN/held-out.safetensors
  spans                               the stored bytes of up to MOST_CLIPS clips of each source, end to end
  sizes, milliseconds, speakers, keys an entry for each of those clips
  audio_hashes, utterance_hashes      of every validation clip, sorted; the second from format 3 on
  metadata                            the format version, each clip's source and language, the validation speakers,
                                      and for each source that was added later, the number of that addition

The clips of an added source come after all others, so that no clip's index ever changes.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tts_ds.clip import Clip
from tts_ds.data.format.index import UTTERANCE_HASH
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import Damage, damage_of
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source
from tts_ds.errors import UserError, check_version
from tts_ds.text.languages import tag_or_label
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.utils import files
from tts_ds.utils.console import log
from tts_ds.utils.groups import in_turns

T = TypeVar("T")

FORMAT_VERSION = 3
MOST_CLIPS = 1024
_BY_CLIP = ("spans", "sizes", "milliseconds", "speakers", "keys")


def write_validation_set(path: Path, reader: ClipReader, kept_out: KeptOut) -> None:
    """Write a new run's copy of its validation clips."""
    rows = {number: source.selection.validation_rows() for number, source in enumerate(reader.spans.sources)}
    _write(path, *_read_clips(reader, rows), kept_out, {})


def add_new_sources(path: Path, reader: ClipReader) -> None:
    """Add to a run's validation file the validation clips of every source that it has none of."""
    stored, sources = ValidationSet.open(path), reader.spans.sources
    rows, kept_out = {}, stored.kept_out
    for number, source in enumerate(sources):
        if source.name not in stored.corpora and len(fresh := _fresh_rows(source, sources, stored.kept_out)):
            rows[number] = fresh
            speakers = [name for name in source.index.summary.held_out_speakers if _is_only_in(source, sources, name)]
            kept_out = replace(kept_out.including(source.index, fresh), speakers=(*kept_out.speakers, *speakers))
    if not rows:
        return
    tensors, corpora, languages = _read_clips(reader, rows)
    tensors = {name: np.concatenate([stored.column(name), tensors[name]]) for name in _BY_CLIP}
    additions = {**stored.additions, **dict.fromkeys(corpora, max(stored.additions.values(), default=0) + 1)}
    _write(path, tensors, stored.corpora + corpora, stored.languages + languages, kept_out, additions)


def _fresh_rows(source: Source, sources: Sequence[Source], kept_out: KeptOut) -> NDArray[np.intp]:
    """Return the rows of a newly added corpus's validation clips, less copies of those held out or trained on."""
    rows = source.selection.validation_rows()
    rows = rows[~kept_out.has_twin_of(source.index, rows)]
    for other in sources:
        if other is source or not len(rows):
            continue
        columns = ["audio_hash"]
        if source.index.summary.has_utterance_hashes and other.index.summary.has_utterance_hashes:
            columns.append(UTTERANCE_HASH)
        for piece in other.selection.pieces():
            is_for_training = ~other.index["held_out"][piece]
            for column in columns:
                rows = rows[~np.isin(source.index[column][rows], other.index[column][piece][is_for_training])]
    return rows


def _is_only_in(source: Source, sources: Sequence[Source], speaker: str) -> bool:
    return not any(speaker in other.index.speaker_names() for other in sources if other is not source)


def _read_clips(
    reader: ClipReader, rows: Mapping[int, NDArray[np.intp]]
) -> tuple[dict[str, NDArray[Any]], list[str], list[str]]:
    """Return the clips' tensors, sources and languages. `rows` are by the number of their source."""
    sources = reader.spans.sources
    parts = [
        _some_of(SampledClips.of(sources, number, source_rows), sources[number]) for number, source_rows in rows.items()
    ]
    sampled = SampledClips.joined(parts)
    spans = reader.spans.read(sampled)
    for index, (number, row) in enumerate(zip(sampled.sources.tolist(), sampled.rows.tolist(), strict=True)):
        try:
            if not isinstance(span := spans[index], Damage):
                reader.check(span, sources[number].name, sources[number].language(row))
        except (UnreadableTextError, ValueError) as error:
            spans[index] = damage_of(sources[number].index, row, getattr(error, "detail", str(error)))
        if isinstance(span := spans[index], Damage):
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
    }
    languages = [owner.language(row) for owner, row in zip(owners, sampled.rows, strict=True)]
    return tensors, [owner.name for owner in owners], languages


def _write(
    path: Path,
    tensors: dict[str, NDArray[Any]],
    corpora: list[str],
    languages: list[str],
    kept_out: KeptOut,
    additions: Mapping[str, int],
) -> None:
    hashes = {"audio_hashes": kept_out.audio_hashes, "utterance_hashes": kept_out.utterance_hashes}
    facts = {
        "version": FORMAT_VERSION,
        "sources": corpora,
        "speakers": kept_out.speakers,
        "languages": languages,
        "additions": additions,
    }
    files.write_atomically(path, save(tensors | hashes, {"held_out": json.dumps(facts)}))


def _some_of(clips: SampledClips, source: Source) -> SampledClips:
    """Return at most MOST_CLIPS of a source's clips in a random order, taking its languages in turn so none is lost."""
    clips = clips[np.argsort(clips.keys)]
    return clips[np.sort(in_turns(source.index["language"][clips.rows].tolist())[:MOST_CLIPS])]


@dataclass(frozen=True)
class ValidationSet:
    """A run's validation file, opened. Each source's clips are in random order, so its first few are a fair sample."""

    file: Any
    corpora: list[str]
    languages: list[str]
    kept_out: KeptOut
    # For each source that the run did not begin with: 1 if it came with the first change of data, and so on.
    additions: dict[str, int]

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            file = safe_open(path, framework="np")
            facts = json.loads(file.metadata()["held_out"])
            check_version(path, facts["version"], FORMAT_VERSION)
            # In format 1, a clip's own bytes always state its language.
            languages = facts.get("languages", [""] * len(facts["sources"]))
            kept_out = KeptOut(file.get_tensor("audio_hashes"), tuple(facts["speakers"]))
            if facts["version"] >= 3:
                kept_out = replace(kept_out, utterance_hashes=file.get_tensor("utterance_hashes"))
            return cls(file, facts["sources"], languages, kept_out, facts.get("additions", {}))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Restore it. If the run's data has never changed, deleting it will do."
            ) from error

    def indexes_in_source(self) -> NDArray[np.intp]:
        """Return each clip's index among the clips of its source."""
        seen: Counter[str] = Counter()
        indexes = []
        for corpus in self.corpora:
            indexes.append(seen[corpus])
            seen[corpus] += 1
        return np.array(indexes, np.intp)

    def earliest(self, measured: Sequence[T], source_of: Callable[[T], str]) -> list[T]:
        """Keep only the measurements on the run's earliest data sources, so that adding one changes no metric."""
        additions = [self.additions.get(source_of(measurement), 0) for measurement in measured]
        first = min(additions, default=0)
        return [measurement for measurement, addition in zip(measured, additions, strict=True) if addition == first]

    @cached_property
    def origins(self) -> list[tuple[str, str]]:
        """The source and the language of each clip."""
        return list(zip(self.corpora, map(tag_or_label, self.languages), strict=True))

    def column(self, name: str) -> NDArray[Any]:
        """Return one of the file's arrays, by name."""
        return self.file.get_tensor(name)

    def decoded(self, chosen: Sequence[int], reader: ClipReader) -> list[Clip]:
        """Decode the clips at these indexes."""
        speakers, keys = (self.column(name)[list(chosen)].tolist() for name in ("speakers", "keys"))
        corpora, languages = ([labels[index] for index in chosen] for labels in (self.corpora, self.languages))
        return list(map(reader.decode, self.spans(chosen), corpora, speakers, keys, languages))

    def spans(self, chosen: Sequence[int]) -> list[bytes]:
        """Return the stored bytes of the clips at these indexes."""
        return list(self.iter_spans(chosen))

    def iter_spans(self, chosen: Sequence[int]) -> Iterator[bytes]:
        """Yield the stored bytes of the clips at these indexes, reading one at a time."""
        ends, sizes = np.cumsum(self.column("sizes")).tolist(), self.column("sizes").tolist()
        return (self.file.get_slice("spans")[ends[index] - sizes[index] : ends[index]].tobytes() for index in chosen)
