"""Pitch, voicing and energy for each frame: found in recordings, and turned into the decoder's excitation signal."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.nn.pitch import HIGHEST_HERTZ, LOWEST_HERTZ, track_pitch

_MIDDLE_HERTZ = 150.0
_SINE, _NOISE_IF_VOICED, _NOISE_IF_UNVOICED = 0.1, 0.003, 0.033


class Contours(NamedTuple):
    """The pitch, voicing and energy of each frame. Every field is (clips, frames) float32."""

    octaves: Tensor  # above the middle pitch
    voicing: Tensor  # from 0 to 1
    energy: Tensor

    @classmethod
    def heard(cls, waveform: Tensor, lengths: Tensor, positions: Tensor, scaled_mel: Tensor, mel: MelSettings) -> Self:
        """Measure the pitch, voicing and energy of recordings, at the (clips, frames) `positions` on the host.

        `scaled_mel` has the mel of those frames, and `lengths` count samples.
        """
        hertz = track_pitch(waveform, lengths, positions, mel)
        is_voiced = hertz > 0
        # The log of the mel's root mean square, in the scaled mel's units.
        energy = ((8 * scaled_mel).logsumexp(2) - math.log(mel.n_mels)) / 8
        return cls(torch.where(is_voiced, hertz / _MIDDLE_HERTZ, 1.0).log2(), is_voiced.float(), energy)

    def channels(self) -> Tensor:
        """Return pitch, voicing and energy as the channels of one (clips, 3, frames) tensor."""
        return torch.stack([self.octaves * self.voicing, self.voicing, self.energy], dim=1)

    @torch.no_grad()
    def source(self, harmonics: int, mel: MelSettings, noise: Tensor) -> Tensor:
        """Return the decoder's (clips, samples) excitation: harmonics of the pitch where voiced, noise elsewhere."""
        hertz = (_MIDDLE_HERTZ * self.octaves.exp2()).clamp(LOWEST_HERTZ, HIGHEST_HERTZ)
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
