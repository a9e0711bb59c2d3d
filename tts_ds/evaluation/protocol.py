"""The way in which a run's evaluations are measured. Figures that were measured differently cannot be compared."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

from tts_ds.audio.vocoders import GRIFFIN_LIM, SHORT_NAMES
from tts_ds.config.schema import EvalConfig
from tts_ds.evaluation.models import EvalModelSettings
from tts_ds.utils import rng
from tts_ds.utils.hub import PREFIX

# The names of the vocoders that a recipe which names none may get.
_DEFAULT_VOCODERS = (GRIFFIN_LIM, SHORT_NAMES["vocos"].removeprefix(PREFIX))
_HASHED_FIELDS = ("asr", "speaker_model", "spell_digits", "language")


@dataclass(frozen=True)
class EvalProtocol:
    """The keys, judging models and vocoder that a run's evaluations use."""

    settings: EvalConfig
    models: EvalModelSettings
    # The vocoder's name, or None for a model that needs none.
    vocoder: str | None

    @property
    def metric(self) -> str:
        """The name of the figure that chooses the best checkpoint."""
        return self.settings.best_by or ("wer" if self.models.asr else "mcd")

    @property
    def digest(self) -> str:
        """A hash of whatever makes two evaluations comparable."""
        # Checkpoints hold this hash, so its form stays.
        fields = ", ".join(f"{name}={getattr(self.models, name)!r}" for name in _HASHED_FIELDS)
        parts = [self.metric, self.settings.clips, f"JudgeSettings({fields})", self.vocoder]
        if self.settings.prompts:
            parts.append("prompts")
        return f"{rng.key_of(*map(str, parts)):016x}"

    def alternatives(self, optional: Collection[str], has_default_vocoder: bool) -> Iterator[Self]:
        """Yield each evaluation set-up that these keys can give, depending on which models load.

        This one comes first.
        """
        recognisers = [self.models.asr, None] if "asr" in optional else [self.models.asr]
        speaker_models = [self.models.speaker_model]
        if "speaker_model" in optional:
            speaker_models.append(None)
        vocoders = [self.vocoder]
        if self.vocoder and has_default_vocoder:
            vocoders += _DEFAULT_VOCODERS
        for asr, speaker_model, vocoder in itertools.product(recognisers, speaker_models, vocoders):
            yield replace(self, models=replace(self.models, asr=asr, speaker_model=speaker_model), vocoder=vocoder)
