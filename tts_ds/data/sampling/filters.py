"""Selecting the clips of an index that a run trains on, by its filters and its validation set."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig
from tts_ds.data.format import scores
from tts_ds.data.format.index import UTTERANCE_HASH, Index
from tts_ds.data.sampling.exclusion import is_among
from tts_ds.text.languages import tag_or_label, takes_in

Rows = slice | NDArray[np.intp]

BLOCK_CLIPS = 64
# The index is scanned in pieces, so that memory does not follow its size.
_SCAN_ROWS = BLOCK_CLIPS * 16_384


@dataclass(frozen=True)
class SelectionTotals:
    """The counts and lengths of the clips that a selection keeps, and the counts of those that it leaves out."""

    block_milliseconds: NDArray[np.int64]  # for each BLOCK_CLIPS consecutive rows
    clips: int
    milliseconds: int
    longest_milliseconds: int
    left_out: dict[str, int]  # by reason
    milliseconds_by_language: dict[str, int]  # by tag, which is empty where none is stated


@dataclass(frozen=True)
class KeptOut:
    """The clips and speakers that a run holds out for validation, as hashes and names to find in other shards."""

    audio_hashes: NDArray[np.uint64]  # sorted
    speakers: tuple[str, ...]
    utterance_hashes: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted

    @classmethod
    def of(cls, indexes: Sequence[Index]) -> Self:
        """Return all that these folders of shards hold out."""
        speakers = tuple(name for index in indexes for name in index.summary.held_out_speakers)
        kept_out = cls(np.zeros(0, np.uint64), speakers)
        for index in indexes:
            kept_out = kept_out.including(index, index.validation_rows)
        return kept_out

    def including(self, index: Index, rows: Rows) -> Self:
        """Return this record of held-out clips and speakers, with these clips added."""
        utterances = self.utterance_hashes
        if index.summary.has_utterance_hashes:
            utterances = np.union1d(utterances, index[UTTERANCE_HASH][rows])
        return type(self)(np.union1d(self.audio_hashes, index["audio_hash"][rows]), self.speakers, utterances)

    def has_twin_of(self, index: Index, rows: Rows) -> NDArray[np.bool_]:
        """Return for each clip whether a held-out clip has the same audio, or the same speaker and text."""
        found = np.zeros(len(index["audio_hash"][rows]), bool)
        if len(self.audio_hashes):
            found |= is_among(index["audio_hash"][rows], self.audio_hashes)
        if len(self.utterance_hashes) and index.summary.has_utterance_hashes:
            found |= is_among(index[UTTERANCE_HASH][rows], self.utterance_hashes)
        return found


class Thresholds:
    """A run's filters on the scores and numeric columns of one folder of shards."""

    def __init__(self, index: Index, data: DataConfig, editions: Mapping[str, int] | None = None) -> None:
        """Find the scores that the filters need.

        `editions` are the numbered versions of the scores that a run has used so far and stays with. Without them, the
        newest are taken.
        """
        self._index = index
        limits: list[tuple[str, str, float | None, Any]] = [
            (f"below data.min.{name}", name, value, np.less) for name, value in data.min.items()
        ]
        limits += [(f"above data.max.{name}", name, value, np.greater) for name, value in data.max.items()]
        self._has_corpus_quality = data.min_quality is not None and not np.isnan(index["quality"]).all()
        if not self._has_corpus_quality:
            limits.append(("below data.min_quality", "quality", data.min_quality, np.less))
        self._limits = [
            (f"{key} ({value:g})", name, value, beyond) for key, name, value, beyond in limits if value is not None
        ]
        self._limits.append(("copies of validation or test clips", scores.DUPLICATE, scores.LEAK, np.equal))
        if not data.keep_duplicates:
            self._limits.append(("duplicates", scores.DUPLICATE, scores.COPY, np.equal))
        self._min_quality, self._quality_score = data.min_quality, data.quality_score
        names = sorted({name for _, name, _, _ in self._limits} | set(filter(None, [data.quality_score])))
        found = {name: scores.newest(index, name) if editions is None else editions.get(name) for name in names}
        self.editions = {name: edition for name, edition in found.items() if edition is not None}
        for name, edition in self.editions.items():
            if edition != scores.CORPUS_EDITION:
                scores.method(index, name, edition)

    def has_quality(self) -> bool:
        return self._has_corpus_quality or "quality" in self.editions

    def qualities(self) -> NDArray[np.float32] | None:
        """Return the value of data.quality_score for each row, or None if the shards have no such score."""
        if self._quality_score is None or self._quality_score not in self.editions:
            return None
        return scores.values(self._index, self._quality_score, self.editions[self._quality_score])

    def rejections(self, rows: Rows) -> dict[str, NDArray[np.bool_]]:
        """Return, for each filter, a mask that is true for the rows that it rejects.

        Each key is the reason in words, for messages.
        """
        found = {
            reason: beyond(scores.values(self._index, name, self.editions[name])[rows], np.float32(value))
            for reason, name, value, beyond in self._limits
            if name in self.editions
        }
        if self._has_corpus_quality:
            found[f"below data.min_quality ({self._min_quality:g})"] = self._index["quality"][rows] < np.float32(
                self._min_quality
            )
        return found


class Selection:
    """The clips of one index that a run trains on: those that no filter rejects and that are not held out."""

    def __init__(
        self,
        index: Index,
        data: DataConfig,
        excluded: NDArray[np.uint64],
        kept_out: KeptOut | None = None,
        as_spelled: bool = False,
        editions: Mapping[str, int] | None = None,
    ) -> None:
        """Scan the index and total the selected clips.

        `excluded` holds the sorted values of `source_hash` to leave out. `kept_out` adds to the index's own validation
        clips.
        """
        self.index = index
        self.excluded = excluded
        self._data = data
        self._kept_out = kept_out
        self.thresholds = Thresholds(index, data, editions)
        spell = str if as_spelled else tag_or_label
        wanted, stated = map(spell, data.languages), list(map(spell, index.summary.languages))
        matches = [[takes_in(asked, language) for language in stated] for asked in wanted]
        self.is_wanted_language = np.any(matches, axis=0) if matches else np.ones(len(stated), bool)
        speakers = index.speaker_names() if kept_out and kept_out.speakers else []
        self._is_kept_out_speaker = np.isin(speakers, kept_out.speakers if kept_out else ())
        self.totals = self._scan()

    def milliseconds(self, rows: Rows) -> NDArray[np.int64]:
        """Return the length of the clip at each row if it is selected, and otherwise zero."""
        return self._select(rows, Counter())

    def validation_rows(self) -> NDArray[np.intp]:
        """Return the rows of the validation clips that pass the same filters as the training clips."""
        rows = self.index.validation_rows
        rejections = self._rejections(rows, self.index["milliseconds"][rows].astype(np.int64))
        del rejections["held out"]
        return rows[~np.any(list(rejections.values()), axis=0)]

    def matched_exclusions(self) -> NDArray[np.uint64]:
        """Return the hashes in `excluded` that name a clip of this index."""
        pieces = (self.index["source_hash"][rows] for rows in self.pieces() if len(self.excluded))
        return np.concatenate([self.excluded[:0], *(hashes[is_among(hashes, self.excluded)] for hashes in pieces)])

    def pieces(self) -> Iterator[slice]:
        """Yield slices that cover the index, each small enough to hold in memory."""
        return (slice(first, first + _SCAN_ROWS) for first in range(0, len(self.index), _SCAN_ROWS))

    def _select(self, rows: Rows, left_out: Counter[str]) -> NDArray[np.int64]:
        """Return the rows' lengths, with zero for rejected clips. Count those in `left_out`, by first reason."""
        lengths = self.index["milliseconds"][rows].astype(np.int64)
        for reason, rejected in self._rejections(rows, lengths).items():
            left_out[reason] += int(np.count_nonzero(lengths[rejected]))
            lengths[rejected] = 0
        return lengths

    def _rejections(self, rows: Rows, lengths: NDArray[np.int64]) -> dict[str, NDArray[np.bool_]]:
        """Return, for each reason to leave a clip out, a mask that is true for the rows to which it applies."""
        data = self._data
        rejections = {
            "held out": self.index["held_out"][rows],
            f"shorter than data.min_seconds ({data.min_seconds:g})": lengths < data.min_seconds * 1000,
            f"longer than data.max_seconds ({data.max_seconds:g})": lengths > data.max_seconds * 1000,
            f"longer than data.batch_seconds ({data.batch_seconds:g})": lengths > data.batch_seconds * 1000,
        }
        if self._kept_out:
            rejections["held out"] = rejections["held out"] | self._kept_out.has_twin_of(self.index, rows)
        if self._is_kept_out_speaker.any():
            rejections["held out"] = rejections["held out"] | self._is_kept_out_speaker[self.index["speaker"][rows]]
        if not data.untranscribed:
            rejections["without a transcript"] = self.index["characters"][rows] == 0
        if data.languages:
            rejections["not in data.languages"] = ~self.is_wanted_language[self.index["language"][rows]]
        rejections |= self.thresholds.rejections(rows)
        if len(self.excluded):
            rejections["in data.exclude"] = is_among(self.index["source_hash"][rows], self.excluded)
        return rejections

    def _scan(self) -> SelectionTotals:
        blocks, clips, longest = [], 0, 0
        left_out: Counter[str] = Counter()
        by_language: Counter[str] = Counter()
        tags = list(map(tag_or_label, self.index.summary.languages))
        for rows in self.pieces():
            lengths = self._select(rows, left_out)
            for tag, total in zip(tags, np.bincount(self.index["language"][rows], lengths), strict=False):
                by_language[tag] += int(total)
            blocks.append(np.add.reduceat(lengths, np.arange(0, len(lengths), BLOCK_CLIPS)))
            clips += int(np.count_nonzero(lengths))
            longest = max(longest, int(lengths.max()))
        block_milliseconds = np.concatenate(blocks)
        languages = dict(sorted((+by_language).items()))
        return SelectionTotals(
            block_milliseconds, clips, int(block_milliseconds.sum()), longest, dict(+left_out), languages
        )


class LanguageSelection:
    """The training clips of one folder of shards that are in one language."""

    def __init__(self, whole: Selection, language: str) -> None:
        self.index, self._whole = whole.index, whole
        self._is_in_language = np.array([tag_or_label(stated) == language for stated in self.index.summary.languages])
        blocks, clips, longest = np.zeros_like(whole.totals.block_milliseconds), 0, 0
        for piece in whole.pieces():
            rows = piece.start + np.flatnonzero(self._is_in_language[self.index["language"][piece]])
            lengths = whole.milliseconds(rows)
            np.add.at(blocks, rows // BLOCK_CLIPS, lengths)
            clips, longest = clips + int(np.count_nonzero(lengths)), max(longest, int(lengths.max(initial=0)))
        self.totals = SelectionTotals(blocks, clips, total := int(blocks.sum()), longest, {}, {language: total})

    def milliseconds(self, rows: Rows) -> NDArray[np.int64]:
        return self._whole.milliseconds(rows) * self._is_in_language[self.index["language"][rows]]
