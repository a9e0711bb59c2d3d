"""The pulses that excite the source-filter generator: at a predicted pitch, or in step with a recording's own."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MelSettings
from tts_ds.nn.pitch import HIGHEST_HERTZ, LOWEST_HERTZ, track_pitch

# The pitch is predicted as one of so many classes, as a regression would give the mean of two octaves.
PITCH_CLASSES = 96
_CLASS_STEP = math.log(HIGHEST_HERTZ / LOWEST_HERTZ) / (PITCH_CLASSES - 1)
# The scores are multiplied by this, so that a second, lower peak hardly moves their mean.
_SHARPNESS = 3.0
_UNVOICED_HERTZ = 160.0
_MEDIAN_STEPS = 5
# The phase of the fundamental is measured over this many steps of the pitch.
_PHASE_STEPS = 3


@dataclass(frozen=True)
class Excitation:
    """The pitch and the phase of the fundamental at each of (clips, samples)."""

    hertz: Tensor
    # In float64, which a long clip needs to keep its fractions.
    cycles: Tensor
    sample_rate: int

    @classmethod
    def at_pitch(cls, hertz: Tensor, hop: int, sample_rate: int) -> Self:
        """Return the excitation for a (clips, steps) pitch, whose steps are `hop` samples apart."""
        hertz = interpolated(hertz, hop)
        return cls(hertz, (hertz.double() / sample_rate).cumsum(1), sample_rate)

    def angles(self) -> Tensor:
        """Return the phase in radians, from -π to π."""
        return (self.cycles - (self.cycles + 0.5).long().double()).float() * (2 * math.pi)

    def pulses(self) -> Tensor:
        """Return the sum of all harmonics below half the sample rate, with the power of white noise."""
        half = self.angles() / 2
        harmonics = self.sample_rate / 2 / self.hertz - 0.5
        last, sine = harmonics.floor(), half.sin()
        # The Dirichlet kernel sums all but the last harmonic, which fades in as the pitch falls.
        is_peak = sine.abs() < 1e-5
        kernel = torch.where(is_peak, 2 * last - 1, ((2 * last - 1) * half).sin() / sine.masked_fill(is_peak, 1.0))
        total = (kernel - 1) / 2 + (harmonics - last) * (2 * last * half).cos()
        return total * (4 * self.hertz / self.sample_rate).sqrt()


class Tracked(NamedTuple):
    """What a recording shows of its voice. `hertz` and `is_voiced` are (clips, steps)."""

    excitation: Excitation
    hertz: Tensor
    is_voiced: Tensor


@torch.no_grad()
def tracked(waveform: Tensor, mel: MelSettings, hop: int) -> Tracked:
    """Follow the fundamental of (clips, samples), so that each pulse of the excitation falls on one of the voice's.

    A generated waveform can then be compared with the recording sample by sample.
    """
    clips, samples = waveform.shape
    positions = torch.arange(samples // hop).expand(clips, -1)
    found = track_pitch(waveform, torch.full((clips,), samples), positions, replace(mel, hop_length=hop))
    is_voiced = found > 0
    reach = _MEDIAN_STEPS // 2
    around = functional.pad(_without_gaps(found), (reach, reach), mode="replicate").unfold(1, _MEDIAN_STEPS, 1)
    hertz = around.sort(dim=2).values[:, :, reach]
    rough = Excitation.at_pitch(hertz, hop, mel.sample_rate)

    # Mixed down by the rough phase, the fundamental is left with the angle by which that phase is off.
    angles, window = rough.angles(), _PHASE_STEPS * hop
    mixed = functional.pad(torch.stack([waveform * angles.cos(), -waveform * angles.sin()]), (window // 2, window))
    real, imaginary = mixed.unfold(2, window, hop)[:, :, : hertz.shape[1]] @ torch.hann_window(
        window, device=hertz.device
    )
    lead = torch.atan2(imaginary, real) / (2 * math.pi)
    gains = lead.diff(dim=1) - lead.diff(dim=1).round()
    lead = lead[:, :1] + functional.pad(gains.cumsum(1), (1, 0))
    drift = functional.pad(gains * is_voiced[:, 1:] * is_voiced[:, :-1], (1, 1)) * (mel.sample_rate / hop)
    exact = (hertz + (drift[:, 1:] + drift[:, :-1]) / 2).clamp(LOWEST_HERTZ, HIGHEST_HERTZ)
    return Tracked(replace(rough, cycles=rough.cycles + interpolated(lead, hop)), exact, is_voiced)


def pitch_of(scores: Tensor) -> Tensor:
    """Return the pitch in hertz that (..., PITCH_CLASSES) scores stand for."""
    classes = torch.arange(PITCH_CLASSES, dtype=torch.float32, device=scores.device)
    return LOWEST_HERTZ * torch.exp(((_SHARPNESS * scores).softmax(-1) * classes).sum(-1) * _CLASS_STEP)


def pitch_classes(hertz: Tensor) -> Tensor:
    """Return the (..., PITCH_CLASSES) probabilities to learn for each pitch: a bell around its class."""
    distances = (hertz / LOWEST_HERTZ).log()[..., None] / _CLASS_STEP - torch.arange(PITCH_CLASSES, device=hertz.device)
    return (-distances.square() / 2).softmax(-1)


def interpolated(values: Tensor, factor: int) -> Tensor:
    """Return (clips, steps * factor, ...) values on straight lines from each of (clips, steps, ...) to the next."""
    following = torch.cat([values[:, 1:], values[:, -1:]], dim=1)
    shares = (torch.arange(factor, device=values.device) / factor).reshape(factor, *[1] * (values.dim() - 2))
    return (values[:, :, None] + (following - values)[:, :, None] * shares).flatten(1, 2)


def _without_gaps(hertz: Tensor) -> Tensor:
    """Give each unvoiced step of a (clips, steps) pitch the pitch of the nearest voiced one."""
    steps = torch.arange(hertz.shape[1], device=hertz.device)
    distances = (steps[:, None] - steps).abs() + len(steps) * (hertz <= 0)[:, None, :]
    nearest = hertz.gather(1, distances.argmin(2))
    return nearest.masked_fill(nearest <= 0, _UNVOICED_HERTZ)
