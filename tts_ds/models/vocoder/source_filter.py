"""A small generator that shapes pulses and noise with filters, so that it need not learn to make harmonics."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio import spectra
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders.vocos import ConvNeXt
from tts_ds.models.vocoder.config import VocoderModelConfig
from tts_ds.models.vocoder.excitation import PITCH_CLASSES, Excitation, interpolated, pitch_of

# About how often the filters and the pitch change.
_FILTER_SECONDS, _PITCH_SECONDS = 0.005, 0.01
_MOST_STEPS_A_FRAME = 8
_MEL_MEAN, _MEL_SPREAD = -2.0, 2.0
# The filters' bands are about evenly spaced below this frequency, and logarithmically above it.
_KNEE_HERTZ = 1500
# The postfilter compares each bin with those that lie within this distance.
_POSTFILTER_HERTZ = 500
# The shortcut sees this many frames on each side. Its gain, and that of the frame's own shape, set its pace.
_SHORTCUT_REACH, _SHORTCUT_GAIN = 2, 0.3
# No signal within full scale needs more. An untrained acoustic model can ask for a gain that overflows.
_LOUDEST_LOG_GAIN = 6.0


class Filters(NamedTuple):
    """The filters that the generator predicts, each as (clips, steps, bins)."""

    pulse_real: Tensor
    pulse_imaginary: Tensor
    noise: Tensor


class SourceFilter(nn.Module):
    """A network that predicts a pitch and two filters from a mel: one for pulses at that pitch, and one for noise.

    Both filters start as the mel's own envelope. That of the pulses has the minimum phase of its magnitudes, as a
    vocal tract has, and a learned phase on top.
    """

    to_bins: Tensor
    mel_to_bins: Tensor
    mel_offsets: Tensor
    minimum_phase: Tensor
    contrast: Tensor

    def __init__(self, config: VocoderModelConfig, mel: MelSettings) -> None:
        super().__init__()
        self._rate, self._bands = mel.sample_rate, config.bands
        self._steps = _steps_in_frame(mel, _FILTER_SECONDS)
        self.hop = mel.hop_length // self._steps
        self.pitch_hop = mel.hop_length // _steps_in_frame(mel, _PITCH_SECONDS)
        self.backbone = ConvNeXt(mel.n_mels, config.width, config.inner_width, config.layers, config.layers**-0.5)
        self.pitch = nn.Linear(config.width, mel.hop_length // self.pitch_hop * PITCH_CLASSES)
        self.filters = nn.Linear(config.width, self._steps * 3 * config.bands)
        # Undoing the blur of the mel's long window is mostly linear, and the blocks would take long to learn it.
        self.shortcut = nn.Linear((2 * _SHORTCUT_REACH + 1) * mel.n_mels, self._steps * config.bands, bias=False)
        for weight in (self.filters.weight, self.filters.bias, self.shortcut.weight):
            nn.init.zeros_(weight)
        for name, values in _constants(mel, config.bands, spectra.OVERLAP * self.hop).items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, mel: Tensor) -> tuple[Tensor, Filters]:
        """Return the (clips, steps, PITCH_CLASSES) pitch scores and the filters of (clips, frames, n_mels)."""
        clips, dtype = mel.shape[0], self.filters.weight.dtype
        x = self.backbone(((mel - _MEL_MEAN) / _MEL_SPREAD).to(dtype))
        corrections = self.filters(x).float().reshape(clips, -1, 3, self._bands)
        sharpening = self.shortcut(_surroundings(mel).to(dtype)).float().reshape(clips, -1, self._bands)
        envelope = interpolated((mel + self.mel_offsets) @ self.mel_to_bins, self._steps)
        envelope = envelope + (_SHORTCUT_GAIN * sharpening) @ self.to_bins
        of_pulses, of_noise, phase = (corrections @ self.to_bins).unbind(2)
        of_pulses, of_noise = ((envelope + gain).clamp_max(_LOUDEST_LOG_GAIN) for gain in (of_pulses, of_noise))
        magnitude, phase = of_pulses.exp(), phase + of_pulses @ self.minimum_phase
        filters = Filters(magnitude * phase.cos(), magnitude * phase.sin(), of_noise.exp())
        return self.pitch(x).float().reshape(clips, -1, PITCH_CLASSES), filters

    def postfiltered(self, filters: Filters, strength: float) -> Filters:
        """Return the filters with their formants standing out more, as a speech coder's postfilter makes them."""
        powers = filters.pulse_real.square() + filters.pulse_imaginary.square() + filters.noise.square()
        gains = (strength / 2 * powers.clamp_min(1e-20).log() @ self.contrast).exp()
        return Filters(*(values * gains for values in filters))

    def excitation(self, pitch_scores: Tensor) -> Excitation:
        """Return the excitation at the pitch that the network has predicted."""
        return Excitation.at_pitch(pitch_of(pitch_scores), self.pitch_hop, self._rate)

    def voiced(self, filters: Filters, excitation: Excitation) -> tuple[Tensor, Tensor]:
        """Return the real and imaginary spectra of the filtered pulses."""
        real, imaginary = spectra.analysed_parts(excitation.pulses(), self.hop)
        return (
            real * filters.pulse_real - imaginary * filters.pulse_imaginary,
            real * filters.pulse_imaginary + imaginary * filters.pulse_real,
        )

    def with_noise(self, voiced: tuple[Tensor, Tensor], filters: Filters, noise: Tensor) -> Tensor:
        """Add (clips, samples) of white noise through its filter to the voiced spectra, and return the waveform."""
        real, imaginary = spectra.analysed_parts(noise, self.hop)
        return spectra.synthesised(voiced[0] + real * filters.noise, voiced[1] + imaginary * filters.noise, self.hop)


def _steps_in_frame(mel: MelSettings, seconds: float) -> int:
    """Return the number of equal steps into which a mel's hop divides, such that each is nearest to this long."""
    divisors = [steps for steps in range(1, _MOST_STEPS_A_FRAME + 1) if mel.hop_length % steps == 0]
    return min(divisors, key=lambda steps: abs(math.log(steps * mel.frame_rate * seconds)))


def _surroundings(mel: Tensor) -> Tensor:
    """Return each frame's shape, and how its neighbours differ from it, side by side."""
    frames, padded = (
        mel.shape[1],
        torch.cat([mel[:, :1]] * _SHORTCUT_REACH + [mel] + [mel[:, -1:]] * _SHORTCUT_REACH, 1),
    )
    shifts = [shift for shift in range(2 * _SHORTCUT_REACH + 1) if shift != _SHORTCUT_REACH]
    differences = [padded[:, shift : shift + frames] - mel for shift in shifts]
    return torch.cat([_SHORTCUT_GAIN * (mel - mel.mean(2, keepdim=True)), *differences], dim=2)


def _constants(mel: MelSettings, bands: int, window: int) -> dict[str, Tensor]:
    """Return the fixed matrices that lead from mel bins and from bands to the bins of a filter's window."""
    nyquist, filters = mel.sample_rate / 2, mel.filters()
    hertz, areas = np.linspace(0, nyquist, window // 2 + 1), filters.sum(0).clamp_min(1e-9)
    centres = (torch.linspace(0, nyquist, len(filters)) @ filters / areas).cummax(0).values.numpy()
    warped = np.log1p(hertz / _KNEE_HERTZ)
    # A minimum phase is linear in the log magnitudes: it is what folding the cepstrum onto positive times adds.
    folding = functional.pad(torch.full((window // 2 - 1,), 2.0), (1, 1), value=1.0)
    cepstra = torch.fft.irfft(torch.eye(len(hertz)))[:, : len(folding)]
    is_near = torch.from_numpy(np.abs(hertz[:, None] - hertz) <= _POSTFILTER_HERTZ + 1e-6).float()
    return {
        "contrast": torch.eye(len(hertz)) - is_near / is_near.sum(0),
        "to_bins": _interpolation(np.linspace(0, warped[-1], bands), warped),
        "mel_to_bins": _interpolation(centres, hertz),
        # With these, white noise of unit power comes out a little below the mel's own level.
        "mel_offsets": -areas.log() - 0.5 * math.log(3 * mel.n_fft / 8) - 0.5,
        "minimum_phase": torch.fft.rfft(cepstra * folding, window).imag.contiguous(),
    }


def _interpolation(known: NDArray[np.floating], wanted: NDArray[np.floating]) -> Tensor:
    """Return the (known, wanted) matrix that interpolates linearly between values at the known positions."""
    return torch.from_numpy(np.stack([np.interp(wanted, known, row) for row in np.eye(len(known))])).float()
