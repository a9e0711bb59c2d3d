"""Scores a vocoder by copy synthesis: it makes each recording again from its mel."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from tts_ds.audio.decode import AudioError
from tts_ds.audio.sound import Sound
from tts_ds.contract import TrainableModel
from tts_ds.errors import ExplainedError
from tts_ds.evaluation.cases import Case, Listed
from tts_ds.evaluation.models import EvalModels
from tts_ds.evaluation.scoring import Scores, Skipped, with_sounds
from tts_ds.inference.coder import Coder
from tts_ds.inference.vocoders import TrainedVocoder
from tts_ds.utils import rng


class CopyScorer:
    """Scores a vocoder's copies of listed clips, as `Scorer` does a model's speech. The clips need no text."""

    def __init__(self, model: TrainableModel, eval_models: EvalModels, listed: Sequence[Listed], seed: int) -> None:
        self._eval_models, self._listed, self._seed = eval_models, listed, seed
        self._device, self._rate = next(model.parameters()).device, model.setup.mel.sample_rate
        self._coder = Coder(model.setup, self._device, TrainedVocoder("", model))

    def score(self, indexes: range, with_floor: bool = True, kept: int = 0) -> Scores:
        """Read, copy and score the clips at these indexes. `with_floor` also scores the recordings themselves."""
        cases: dict[int, Case] = {}
        recordings, scores = {}, Scores()
        for index in indexes:
            try:
                case = self._listed[index].read()
                if not case.recording:
                    raise AudioError("missing_audio", "it has no recording to copy")
                cases[index], recordings[index] = replace(case, prompt=None), case.recording
            except AudioError as error:
                scores.skipped.append(Skipped(error.reason, f"{self._listed[index].name}: {error.detail}"))
        copies = {index: self._copy(recording, index) for index, recording in recordings.items()}
        scores.speech = with_sounds(self._eval_models.score(cases, copies), cases, copies, kept)
        if with_floor:
            scores.recordings = self._eval_models.score(cases, recordings)
        return scores

    def _copy(self, recording: Sound, index: int) -> Sound:
        waveform = torch.from_numpy(recording.at(self._rate)).to(self._device)
        copy = self._coder.decode(self._coder.encode(waveform), rng.key_of(self._seed, index))[: len(waveform)]
        if not copy.isfinite().all():
            raise ExplainedError("The vocoder's output is not finite. Use an earlier checkpoint.")
        return Sound(copy.numpy(), self._rate)
