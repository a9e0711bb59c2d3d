"""Scoring one folder of shards in slices of clips, which any number of processes may share.

SHARDS/scores/work-HASH/NNNNNN.npz   a finished slice's rows of each score. HASH covers what is being measured.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.audio.decode import AudioError, read_recording
from tts_ds.audio.sound import Sound
from tts_ds.config.schema import DataConfig
from tts_ds.data.format import scores, storage
from tts_ds.data.format.index import Index
from tts_ds.data.format.sample import Sample, parse_sample
from tts_ds.data.loading.fetch import Damage, fetch_rows
from tts_ds.errors import UserError
from tts_ds.jobs.read_ahead import decoding_threads, read_ahead
from tts_ds.jobs.share import rows_of_parts
from tts_ds.jobs.work_folder import WorkFolder
from tts_ds.score import fingerprint, measures
from tts_ds.score.models import Models
from tts_ds.score.options import Options
from tts_ds.score.stored_prints import StoredPrints
from tts_ds.utils import rng

_CLIPS_PER_BATCH = 16
_CLIPS_PER_READ = 256
# Each column is stored with the name of its method, and is measured again when that changes.
_SIGNAL_METHODS = {"bandwidth": "1", "clipping": "1", "speaking_rate": "1"}
_MOS_METHODS = {"quality": "1", "mos": "distillmos, fewest windows"}
# This earlier method is slower and no worse, so its scores are kept.
_EQUIVALENT_METHODS = {"distillmos": _MOS_METHODS["mos"]}


def wanted_methods(options: Options) -> dict[str, str]:
    """Return the per-clip scores that the options ask for, each with the name of the method that measures it."""
    methods = dict(_SIGNAL_METHODS)
    if options.wants_mos:
        methods |= _MOS_METHODS
    if options.asr:
        methods["wer"] = options.asr
    return methods


@dataclass
class _MeasuredClip:
    """A decoded clip, and what has been measured of it so far."""

    row: int
    sound: Sound
    text: str
    values: dict[str, float]
    fingerprint: fingerprint.Fingerprint | None


class FolderScorer:
    """Computes the per-clip scores, and the audio fingerprints for finding duplicates, that some shards lack."""

    def __init__(self, prints: StoredPrints, methods: dict[str, str], models: Models) -> None:
        self.index, self._prints, self._methods, self._models = prints.index, prints, methods, models
        # The edition to write, for each column that is missing or was measured by another method.
        self._editions = {}
        for name, method in methods.items():
            edition = scores.newest(self.index, name) or 0
            stored = scores.method(self.index, name, edition) if edition else ""
            if method not in (stored, _EQUIVALENT_METHODS.get(stored)):
                self._editions[name] = edition + 1
        self._needs_prints = not prints.exist()
        self.needs_mos = bool(self._editions.keys() & _MOS_METHODS.keys())
        self.needs_asr = "wer" in self._editions
        self.parts = rows_of_parts(len(self.index)) if self._editions or self._needs_prints else []
        key = rng.key_of(repr(methods), fingerprint.VERSION, self.index.summary.fingerprint)
        self.work = WorkFolder(storage.joined(prints.home.location, f"{scores.FOLDER}/work-{key >> 32:08x}"), "npz")

    def is_finished(self) -> bool:
        """Return whether all of the folder's scores and acoustic fingerprints are stored, by any process."""
        has_columns = all(scores.exists(self.index, name, edition) for name, edition in self._editions.items())
        return has_columns and self._prints.exist()

    def score(self, part: int) -> None:
        """Score the clips of one slice of the folder and store the result, unless another process has done so."""
        if self.work.has(part) or self.is_finished():
            return
        rows = np.array(self.parts[part])
        columns: dict[str, Any] = {name: np.full(len(rows), np.nan, np.float32) for name in self._editions}
        prints = [fingerprint.blank_fingerprint()] * len(rows)
        batches = np.array_split(rows, -(-len(rows) // _CLIPS_PER_BATCH))
        for clips in read_ahead(self._read_and_measure, batches, decoding_threads(self._models.device_type)):
            self._add_model_scores(clips)
            for clip in clips:
                for name in self._editions:
                    columns[name][clip.row - rows[0]] = clip.values[name]
                if clip.fingerprint:
                    prints[clip.row - rows[0]] = clip.fingerprint
        if self._needs_prints:
            columns["fingerprint"] = np.stack([of_clip.record for of_clip in prints])
            columns["envelopes"] = np.concatenate([of_clip.envelope for of_clip in prints])
        np.savez(content := io.BytesIO(), **columns)
        self.work.write(part, content.getvalue())

    def finish(self) -> bool:
        """Join the scores of the folder's slices if all are there, and return whether the folder is fully scored."""
        if self.parts and len(self.work.finished()) == len(self.parts):
            try:
                self._join_parts()
            except UserError:
                # Another task may have joined the parts meanwhile, and removed them.
                if not self.is_finished():
                    raise
        if is_finished := self.is_finished():
            self.work.remove()
        return is_finished

    def _join_parts(self) -> None:
        """Write the folder's scores and acoustic fingerprints, from the results of one slice of clips at a time."""
        with ExitStack() as stack:
            writers = {
                name: stack.enter_context(scores.writing(self.index, name, edition, self._methods[name]))
                for name, edition in self._editions.items()
            }
            append_prints = stack.enter_context(self._prints.writing()) if self._needs_prints else None
            for part in range(len(self.parts)):
                arrays = self.work.read(part, self._parse_record)
                for name, writer in writers.items():
                    writer.append(arrays[name])
                if append_prints:
                    append_prints(arrays["fingerprint"], arrays["envelopes"])

    def _parse_record(self, content: bytes) -> dict[str, NDArray[Any]]:
        names = [*self._editions, "fingerprint", "envelopes"] if self._needs_prints else list(self._editions)
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        return {name: arrays[name] for name in names}

    def _read_and_measure(self, rows: NDArray[np.intp]) -> list[_MeasuredClip]:
        """Decode the clips and measure what needs no model. Damaged clips are left out."""
        clips = []
        for row, sample in zip(rows.tolist(), samples_at(self.index, rows), strict=True):
            if sample is None:
                continue
            try:
                recording = read_recording(sample.audio)
            except AudioError:
                continue
            sound = Sound(recording.samples, recording.sample_rate)
            values = measures.signal_measures(sound, sample.text) if self._editions.keys() - {"wer"} else {}
            prints = fingerprint.fingerprint(sound) if self._needs_prints else None
            clips.append(_MeasuredClip(row, sound, sample.text, values, prints))
        return clips

    def _add_model_scores(self, clips: Sequence[_MeasuredClip]) -> None:
        if self.needs_mos:
            for clip, mos in zip(clips, self._models.opinion_scores([clip.sound for clip in clips]), strict=True):
                penalty = measures.penalty(clip.values["bandwidth"], clip.values["clipping"])
                clip.values |= {"mos": mos, "quality": mos - float(penalty)}
        if self.needs_asr and clips:
            languages = self.index.summary.languages
            spoken = [(clip.sound, clip.text, languages[self.index["language"][clip.row]]) for clip in clips]
            for clip, rate in zip(clips, self._models.word_error_rates(spoken), strict=True):
                clip.values["wer"] = rate


def samples_at(index: Index, rows: NDArray[np.intp]) -> Iterator[Sample | None]:
    """Yield the stored clip of each row, or None where it is damaged."""
    for first in range(0, len(rows), _CLIPS_PER_READ):
        for span in fetch_rows(index, rows[first : first + _CLIPS_PER_READ], DataConfig.retry_seconds):
            try:
                yield None if isinstance(span, Damage) else parse_sample(span)
            except ValueError:
                yield None
