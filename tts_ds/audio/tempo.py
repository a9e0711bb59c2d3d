"""Makes speech faster or slower at the same pitch, for a model that cannot change its own pace."""

import torch
from torch import Tensor

from tts_ds.audio.torchaudio_ops import phase_vocoder

_WINDOW, _HOP = 512, 128


def at_speed(waveform: Tensor, speed: float) -> Tensor:
    """Return a waveform played `speed` times as fast at the same pitch, by a phase vocoder."""
    if speed == 1:
        return waveform
    window = torch.hann_window(_WINDOW, device=waveform.device)
    spectrum = torch.stft(waveform, _WINDOW, _HOP, window=window, pad_mode="constant", return_complex=True)
    advance = torch.linspace(0, torch.pi * _HOP, len(spectrum), device=waveform.device)[:, None]
    paced = phase_vocoder(spectrum, speed, advance)
    return torch.istft(paced, _WINDOW, _HOP, window=window, length=max(1, round(len(waveform) / speed)))
