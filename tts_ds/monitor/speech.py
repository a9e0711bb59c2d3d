"""Measuring whether spoken samples still sound like speech, from their log mels alone."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Self

from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MAGNITUDE_FLOOR
from tts_ds.monitor.results import SpeechResult

# A patch is about a phoneme long and a sixth of the spectrum high. Speech varies between patches, and noise evens out.
_FRAMES, _BANDS = 5, 6


class Traits(NamedTuple):
    """A clip's loudness, and how much its spectrum varies over time."""

    level: float
    contrast: float

    @classmethod
    def of(cls, mel: Tensor) -> Self:
        """Measure a (frames, bins) mel of natural logs of magnitudes."""
        return cls(_level(mel), _contrast(mel))


def compared(samples: Sequence[Traits], recordings: Sequence[Traits]) -> SpeechResult:
    """Return the speech samples' mean loudness and spectral variation, relative to those of their recordings."""
    level = fmean(clip.level for clip in samples) - fmean(clip.level for clip in recordings)
    real_contrast = fmean(clip.contrast for clip in recordings)
    return SpeechResult(level, fmean(clip.contrast for clip in samples) / max(real_contrast, 1e-6))


def speech_result(samples: Sequence[Tensor], recordings: Sequence[Tensor]) -> SpeechResult:
    """Compare samples with their recordings, each as (frames, bins) natural logs of magnitudes."""
    return compared([Traits.of(mel) for mel in samples], [Traits.of(mel) for mel in recordings])


def finite(mel: Tensor) -> Tensor:
    """Return a log mel in which every non-finite value has become silence."""
    silence = math.log(MAGNITUDE_FLOOR)
    return mel.float().nan_to_num(silence, silence, silence)


def _level(mel: Tensor) -> float:
    """Return the level in dB that the loudest tenth of the frames reach."""
    return 20 / math.log(10) * float(mel.float().mean(1).quantile(0.9))


def _contrast(mel: Tensor) -> float:
    """Return how much the level of a broad band varies over time, averaged over the bands."""
    patches = functional.adaptive_avg_pool2d(mel.float()[None], (max(1, len(mel) // _FRAMES), _BANDS))[0]
    return float(patches.std(0, correction=0).mean())
