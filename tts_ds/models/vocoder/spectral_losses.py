"""The losses of the source-filter generator, which compare its spectra with the recording's."""

import warnings
from dataclasses import replace

import torch
from torch import Tensor

from tts_ds.audio import spectra
from tts_ds.audio.mel import MelSettings
from tts_ds.contract import Loss
from tts_ds.models.vocoder.excitation import Tracked, pitch_classes

# Short windows show onsets and the shape of a pulse, and the longest shows the harmonics.
_WINDOW_SECONDS = (0.008, 0.024, 0.064)
_SAMPLES_A_BAND, _MOST_BANDS = 7, 96
# About the power of the rounding to 16 bits, for each sample of a window. Silence would be a bottomless target.
_FLOOR = 1e-8
# How much of the distance between two takes is taken off. At 1 the loss is least for the right share of noise, and
# at 0 for none (Gritsenko et al., 2020).
_REPULSION = 0.7
_UNVOICED_WEIGHT = 0.1
_WEIGHTS = {"envelope": 1.0, "harmonics": 0.5, "waveform": 0.2, "pitch": 0.1}


class SpectralLosses:
    """Computes the source-filter generator's losses. Each is a mean within its clip."""

    def __init__(self, mel: MelSettings) -> None:
        self._mel = mel
        self._windows = [2 * round(seconds * mel.sample_rate / 2) for seconds in _WINDOW_SECONDS]
        self._filters: dict[tuple[int, torch.device], Tensor] = {}

    def __call__(self, real: Tensor, made: Tensor, other: Tensor, scores: Tensor, voice: Tracked) -> dict[str, Loss]:
        """Compare (clips, samples) waveforms. `other` is `made` with other noise, and `scores` are of its pitch."""
        of_real, of_made = ([_spectra(waveform, window) for window in self._windows] for waveform in (real, made))
        wanted, found = (
            [_powers(*pair) for pair in zip(each, self._windows, strict=True)] for each in (of_real, of_made)
        )
        filters = [self._bands(window, real.device) for window in self._windows]
        envelopes = [_distance(a @ bands, b @ bands, _level(b @ bands)) for a, b, bands in zip(found, wanted, filters)]  # noqa: B905

        level, of_other = _level(wanted[-1]), _powers(_spectra(other, self._windows[-1]), self._windows[-1])
        harmonics = _distance(found[-1], wanted[-1], level) - _REPULSION * _distance(found[-1], of_other, level)

        # The error of the complex spectrum teaches the phase. Loud bins count for less than their share of it.
        difference = _powers(of_made[1] - of_real[1], self._windows[1]).sqrt()
        waveform = (difference / _root(wanted[1] + found[1].detach())).mean((1, 2)) / _level(wanted[1])

        surprise = -(pitch_classes(voice.hertz) * scores.log_softmax(2)).sum(2)
        errors = {
            "envelope": torch.stack(envelopes).mean(0),
            "harmonics": harmonics,
            "waveform": waveform,
            "pitch": (surprise * torch.where(voice.is_voiced, 1.0, _UNVOICED_WEIGHT)).mean(1),
        }
        return {name: Loss(error, "clips", _WEIGHTS[name]) for name, error in errors.items()}

    def _bands(self, window: int, device: torch.device) -> Tensor:
        """Return mel filters for a window's bins. Summed in bands, the chance in a noise's bins evens out."""
        if (window, device) not in self._filters:
            count = max(1, min(window // _SAMPLES_A_BAND, _MOST_BANDS))
            settings = replace(self._mel, n_fft=window, n_mels=count, f_max=None, convention="vocos")
            with warnings.catch_warnings(action="ignore"):
                filters = settings.filters()
            # In a short window, a low band can fall between two bins.
            self._filters[window, device] = filters[:, filters.sum(0) > 0].to(device)
        return self._filters[window, device]


def _spectra(waveform: Tensor, window: int) -> Tensor:
    # Segments start anywhere, so windows that overlap by only half lose nothing.
    return spectra.analysed(waveform, window // 2, window)


def _powers(complex_spectra: Tensor, window: int) -> Tensor:
    return spectra.powers(complex_spectra) + _FLOOR * window


def _root(powers: Tensor) -> Tensor:
    """Return the square roots of the magnitudes that have these powers."""
    return powers.sqrt().sqrt()


def _level(powers: Tensor) -> Tensor:
    return _root(powers).mean((1, 2))


def _distance(first: Tensor, second: Tensor, level: Tensor) -> Tensor:
    """Return each clip's distance between two power spectra: of their logs, and of their roots relative to `level`."""
    of_logs = (first.log() - second.log()).abs().mean((1, 2)) / 2
    return of_logs + (_root(first) - _root(second)).abs().mean((1, 2)) / level
