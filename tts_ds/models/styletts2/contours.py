"""Pitch, voicing and energy for each frame: found in recordings, and turned into the decoder's source."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Clip
from tts_ds.errors import UserError
from tts_ds.transfer import to_device

_LOWEST_HERTZ, _MIDDLE_HERTZ, _HIGHEST_HERTZ = 60.0, 150.0, 600.0
# Pitch is tracked at about this rate, in windows of three of the longest periods.
_TRACKING_RATE = 8000
_PERIODS_A_WINDOW = 3
# A frame is voiced if it correlates this well with itself a period later.
_LEAST_CORRELATION = 0.6
_SINE, _NOISE_IF_VOICED, _NOISE_IF_UNVOICED = 0.1, 0.003, 0.033


class Contours(NamedTuple):
    """Each is (clips, frames) float32."""

    octaves: Tensor  # above the middle pitch
    voicing: Tensor  # from 0 to 1
    energy: Tensor

    @classmethod
    def heard(cls, clips: Sequence[Clip], positions: Tensor, scaled_mel: Tensor, mel: MelSettings) -> Self:
        """At (clips, frames) `positions` on the host, whose mels are `scaled_mel`."""
        hertz = to_device(torch.from_numpy(track_pitch(clips, positions.numpy(), mel)), scaled_mel.device)
        is_voiced = hertz > 0
        # The log of the mel's root mean square, in the scaled mel's units.
        energy = ((8 * scaled_mel).logsumexp(2) - math.log(mel.n_mels)) / 8
        return cls(torch.where(is_voiced, hertz / _MIDDLE_HERTZ, 1.0).log2(), is_voiced.float(), energy)

    def channels(self) -> Tensor:
        """(clips, 3, frames)."""
        return torch.stack([self.octaves * self.voicing, self.voicing, self.energy], dim=1)

    @torch.no_grad()
    def source(self, harmonics: int, mel: MelSettings, noise: Tensor) -> Tensor:
        """(clips, samples) like `noise`: harmonics of the pitch where it is voiced, and noise elsewhere."""
        hertz = (_MIDDLE_HERTZ * self.octaves.exp2()).clamp(_LOWEST_HERTZ, _HIGHEST_HERTZ)
        per_frame = torch.stack([hertz, (self.voicing > 0.5).float()], dim=1)
        # Each frame's values hold from half a hop before it.
        per_sample = per_frame.repeat_interleave(mel.hop_length, dim=2)[..., mel.hop_length // 2 :]
        hertz, voiced = functional.pad(per_sample, (0, mel.hop_length // 2), mode="replicate").unbind(1)
        angle = 2 * math.pi * (hertz.double() / mel.sample_rate).cumsum(1).frac().float()
        # Spread phases keep the harmonics from piling up into clicks.
        sines = sum(
            torch.sin(number * angle + math.pi * number**2 / harmonics) * (number * hertz < mel.sample_rate / 2)
            for number in range(1, harmonics + 1)
        )
        return _SINE * voiced * sines + noise * (_NOISE_IF_UNVOICED + voiced * (_NOISE_IF_VOICED - _NOISE_IF_UNVOICED))


def track_pitch(clips: Sequence[Clip], positions: NDArray[np.int64], mel: MelSettings) -> NDArray[np.float32]:
    """Hertz at each of (clips, frames) `positions`, by YIN (de Cheveigné and Kawahara, 2002), or 0 if unvoiced."""
    factor = max(1, mel.sample_rate // _TRACKING_RATE)
    rate = mel.sample_rate / factor
    size = round(_PERIODS_A_WINDOW * rate / _LOWEST_HERTZ)
    windows = np.concatenate(
        [
            _windows(clip.waveform, own * mel.hop_length, factor, size)
            for clip, own in zip(clips, positions, strict=True)
        ]
    )
    highest = min(_HIGHEST_HERTZ, rate / 2)
    hertz = pitch_library().yin(windows, fmin=_LOWEST_HERTZ, fmax=highest, sr=rate, frame_length=size, center=False)
    span = np.arange(size - math.ceil(rate / _LOWEST_HERTZ) - 1)
    early, late = windows[:, : len(span)], np.take_along_axis(windows, np.rint(rate / hertz).astype(int) + span, 1)
    strength = np.sqrt(np.square(early).sum(1) * np.square(late).sum(1))
    is_voiced = (early * late).sum(1) > _LEAST_CORRELATION * strength
    return (hertz[:, 0] * is_voiced).reshape(positions.shape).astype(np.float32)


def pitch_library() -> Any:
    try:
        import librosa
    except ImportError as error:
        raise UserError(
            f"styletts2 finds pitch with librosa ({error}). Install it with `pip install 'tts-ds[styletts2]'`."
        ) from error
    return librosa


def _windows(waveform: NDArray[np.float32], centres: NDArray[np.int64], factor: int, size: int) -> NDArray[np.float64]:
    """(centres, size) without their means, after averaging each `factor` samples."""
    slower = waveform[: len(waveform) // factor * factor].reshape(-1, factor).mean(1, dtype=np.float64)
    windows = np.pad(slower, (size // 2, size))[centres[:, None] // factor + np.arange(size)]
    return windows - windows.mean(1, keepdims=True)
