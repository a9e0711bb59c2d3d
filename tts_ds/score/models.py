"""The models that `score` listens with. Each is loaded only if a score that needs it is missing."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tts_ds.audio.sound import Sound
from tts_ds.score.options import Options

if TYPE_CHECKING:
    import torch

    from tts_ds.pretrained.asr import ASRModel
    from tts_ds.pretrained.mos import MOSModel


class Models:
    """The MOS predictor and the speech recogniser that the options ask for."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.device_type = "cpu"

    def load(self, mos: bool, asr: bool) -> None:
        """Load these models now, so that a wrong name or a missing package is reported before any work is done."""
        if mos:
            _ = self._mos_model
        if asr:
            _ = self._recogniser

    def opinion_scores(self, sounds: Sequence[Sound]) -> list[float]:
        return self._mos_model.predict_many(sounds)

    def word_error_rates(self, clips: Sequence[tuple[Sound, str, str]]) -> list[float]:
        """Return the word error rate of each clip, which is given as its sound, its text and its language."""
        from tts_ds.pretrained.asr import Utterance

        return self._recogniser.word_error_rates([Utterance(*clip) for clip in clips])

    @cached_property
    def _device(self) -> "torch.device":
        from tts_ds.distributed.devices import claim_alone

        device = claim_alone(self._options.device)
        self.device_type = device.type
        return device

    @cached_property
    def _mos_model(self) -> "MOSModel":
        from tts_ds.pretrained.mos import MOSModel

        model = MOSModel(self._options.mos_model, "`score` without --mos-model none")
        model.to(self._device)
        return model

    @cached_property
    def _recogniser(self) -> "ASRModel":
        from tts_ds.pretrained.asr import ASRModel

        assert self._options.asr
        model = ASRModel(self._options.asr, "--asr")
        model.to(self._device)
        return model
