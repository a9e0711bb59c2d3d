"""Whether samples still sound like speech, from their log mels alone."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Self

from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MAGNITUDE_FLOOR
from tts_ds.monitor.results import SpeechResult

# About a phoneme, and a sixth of the spectrum. Over such a patch, speech varies and noise evens out.
_FRAMES, _BANDS = 5, 6


class Traits(NamedTuple):
    """What is measured of one clip."""

    level: float
    contrast: float

    @classmethod
    def of(cls, mel: Tensor) -> Self:
        """Measure (frames, bins) natural logs of magnitudes."""
        return cls(_level(mel), _contrast(mel))


def compared(samples: Sequence[Traits], recordings: Sequence[Traits]) -> SpeechResult:
    """Return the samples' mean level and contrast, relative to those of their recordings."""
    level = fmean(each.level for each in samples) - fmean(each.level for each in recordings)
    real_contrast = fmean(each.contrast for each in recordings)
    return SpeechResult(level, fmean(each.contrast for each in samples) / max(real_contrast, 1e-6))


def speech_result(samples: Sequence[Tensor], recordings: Sequence[Tensor]) -> SpeechResult:
    """Compare samples with their recordings, each as (frames, bins) natural logs of magnitudes."""
    return compared([Traits.of(mel) for mel in samples], [Traits.of(mel) for mel in recordings])


def finite(mel: Tensor) -> Tensor:
    """Whatever is not finite becomes silence."""
    silence = math.log(MAGNITUDE_FLOOR)
    return mel.float().nan_to_num(silence, silence, silence)


def _level(mel: Tensor) -> float:
    """In dB, of the loudest tenth of the frames."""
    return 20 / math.log(10) * float(mel.float().mean(1).quantile(0.9))


def _contrast(mel: Tensor) -> float:
    patches = functional.adaptive_avg_pool2d(mel.float()[None], (max(1, len(mel) // _FRAMES), _BANDS))[0]
    return float(patches.std(0, correction=0).mean())
