"""Scoring one folder of shards in parts, which any number of processes may share.

SHARDS/scores/work-HASH/NNNNNN.npz   a finished part's stretch of each column. HASH is of what is being measured.
"""

import io
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.decode import AudioError, read_recording
from tts_ds.audio.sound import Sound
from tts_ds.config.schema import DataConfig
from tts_ds.data.format import scores, storage
from tts_ds.data.format.index import Index
from tts_ds.data.format.sample import Sample, parse_sample
from tts_ds.data.loading.fetch import Damage, fetch_rows
from tts_ds.errors import UserError
from tts_ds.evaluation.cases import Case
from tts_ds.evaluation.models import EvalModels, EvalModelSettings
from tts_ds.jobs.share import rows_of_parts
from tts_ds.pretrained.mos import DISTILLMOS, MOSModel
from tts_ds.score import fingerprint, measures
from tts_ds.utils import rng

_CLIPS_A_BATCH = 16
_THREADS = {"cuda": 8, "cpu": 1}
_METHODS = {"quality": "1", "mos": DISTILLMOS, "bandwidth": "1", "clipping": "1", "speaking_rate": "1"}

Values = dict[str, Any]


class Models:
    def __init__(self, asr: str | None, device: torch.device) -> None:
        self.asr, self.device = asr, device

    @cached_property
    def mos(self) -> MOSModel:
        (model := MOSModel(DISTILLMOS, "`score`")).to(self.device)
        return model

    @cached_property
    def recogniser(self) -> EvalModels:
        (models := EvalModels(EvalModelSettings(self.asr, None, False, None))).to(self.device)
        return models


class FolderScorer:
    def __init__(self, index: Index, models: Models, is_test: bool) -> None:
        """Of a test set, only the fingerprints are needed."""
        self.index, self._models = index, models
        wanted = {} if is_test else _METHODS | ({"wer": models.asr} if models.asr else {})
        # The edition to write, and its method, for each column that is missing or was measured otherwise.
        self.due: dict[str, tuple[int, str]] = {}
        for name, how in (wanted | {scores.FINGERPRINT: fingerprint.METHOD}).items():
            if not (edition := scores.newest(index, name) or 0) or scores.method(index, name, edition) != how:
                self.due[name] = edition + 1, how
        self.parts = rows_of_parts(len(index)) if self.due else []
        key = rng.key_of(repr(wanted), fingerprint.METHOD, index.summary.fingerprint)
        self._work = storage.joined(index.location, f"{scores.FOLDER}/work-{key >> 32:08x}")

    def finished_parts(self) -> set[int]:
        stems = (name.removesuffix(".npz") for name in storage.names_in(self._work))
        return {int(stem) for stem in stems if stem.isdigit()}

    def is_finished(self) -> bool:
        return all(storage.exists(scores.location(self.index, name, due[0], "json")) for name, due in self.due.items())

    def score(self, part: int) -> None:
        if storage.exists(self._record(part)) or self.is_finished():
            return
        rows, found = np.array(self.parts[part]), list[Values]()
        batches = np.array_split(rows, -(-len(rows) // _CLIPS_A_BATCH))
        with ThreadPoolExecutor(_THREADS[self._models.device.type], thread_name_prefix="decode") as pool:
            # The next few batches are read and measured while the device works on this one.
            for first in range(0, len(batches), 16):
                for clips in pool.map(self._read, batches[first : first + 16]):
                    found += self._with_models(clips)
        columns: Any = {name: _column(name, found) for name in self.due}
        np.savez(content := io.BytesIO(), **columns)
        storage.write(self._record(part), content.getvalue())

    def finish(self) -> bool:
        """Write the columns, if every part is there."""
        if self.due and len(self.finished_parts()) == len(self.parts):
            try:
                columns = {name: self._joined(name) for name in self.due}
            except (storage.MissingError, ValueError, KeyError, zipfile.BadZipFile) as error:
                if self.is_finished():
                    return True
                raise UserError(
                    f"A part in {self._work} is damaged ({error}). Delete it, and run this again."
                ) from error
            for name, (edition, how) in self.due.items():
                scores.add(self.index, name, edition, columns[name], how)
        if is_finished := self.is_finished():
            storage.remove_folder(self._work)
        return is_finished

    def _joined(self, name: str) -> NDArray[Any]:
        records = (io.BytesIO(storage.read_whole(self._record(part))) for part in range(len(self.parts)))
        return np.concatenate([np.load(record, allow_pickle=False)[name] for record in records])

    def _record(self, part: int) -> str:
        return storage.joined(self._work, f"{part:06d}.npz")

    def _read(self, rows: NDArray[np.intp]) -> list[tuple[Case | None, Values]]:
        """A damaged clip has no case, and no values."""
        clips: list[tuple[Case | None, Values]] = []
        for row, sample in zip(rows.tolist(), samples_at(self.index, rows), strict=True):
            clips.append((None, {}))
            with suppress(AudioError):
                if sample:
                    sound = Sound((recording := read_recording(sample.audio)).samples, recording.sample_rate)
                    language = self.index.summary.languages[self.index["language"][row]]
                    clips[-1] = Case(sample.source, sample.text, language, sound), self._measured(sound, sample.text)
        return clips

    def _measured(self, sound: Sound, text: str) -> Values:
        values: Values = {scores.FINGERPRINT: fingerprint.fingerprint(sound)} if scores.FINGERPRINT in self.due else {}
        if self.due.keys() & _METHODS.keys():
            values |= {"bandwidth": measures.bandwidth(sound), "clipping": measures.clipping(sound)}
            values["speaking_rate"] = measures.speaking_rate(sound, text)
        return values

    def _with_models(self, clips: Sequence[tuple[Case | None, Values]]) -> list[Values]:
        cases = {place: case for place, (case, _) in enumerate(clips) if case}
        sounds = {place: case.recording for place, case in cases.items() if case.recording}
        for place, sound in sounds.items() if self.due.keys() & {"mos", "quality"} else ():
            values = clips[place][1]
            values["mos"] = self._models.mos.predict(sound)
            values["quality"] = measures.quality(values["mos"], values["bandwidth"], values["clipping"])
        if "wer" in self.due and cases:
            self._models.recogniser.assume_language_of(list(cases.values()))
            for found in self._models.recogniser.score(cases, sounds):
                errors, words = found.tallies.get("wer", (np.nan, 1))
                clips[found.place][1]["wer"] = errors / words
        return [values for _, values in clips]


def _column(name: str, clips: Sequence[Values]) -> NDArray[Any]:
    lacking = (
        np.zeros((fingerprint.MOMENTS, fingerprint.WORDS), np.uint32)
        if name == scores.FINGERPRINT
        else np.float32("nan")
    )
    return np.array([each.get(name, lacking) for each in clips], lacking.dtype)


def samples_at(index: Index, rows: NDArray[np.intp]) -> Iterator[Sample | None]:
    """None for a damaged clip."""
    for first in range(0, len(rows), 256):
        for span in fetch_rows(index, rows[first : first + 256], DataConfig.retry_seconds):
            try:
                yield None if isinstance(span, Damage) else parse_sample(span)
            except ValueError:
                yield None
