"""Whether samples still sound like speech, from their log mels alone."""

import math
from collections.abc import Sequence
from statistics import fmean

from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MAGNITUDE_FLOOR
from tts_ds.monitor.results import SpeechResult

# About a phoneme, and a sixth of the spectrum. Over such a patch, speech varies and noise evens out.
_FRAMES, _BANDS = 5, 6


def speech_result(samples: Sequence[Tensor], recordings: Sequence[Tensor]) -> SpeechResult:
    """Each is (frames, bins) natural logs of magnitudes."""
    levels, contrasts = ([fmean(map(each, mels)) for mels in (samples, recordings)] for each in (_level, _contrast))
    return SpeechResult(levels[0] - levels[1], contrasts[0] / max(contrasts[1], 1e-6))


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
