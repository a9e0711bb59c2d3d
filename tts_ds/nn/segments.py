"""Training segments of equal length, one from each clip. A short clip is repeated, so nothing needs a mask."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch, Draws
from tts_ds.nn.packing import Packing, repeated
from tts_ds.transfer import to_device


def frames_in(seconds: float, mel: MelSettings) -> int:
    """Return the number of mel frames in so many seconds, and at least one."""
    return max(1, round(seconds * mel.sample_rate / mel.hop_length))


@dataclass(frozen=True)
class Segments:
    """The frames that were chosen from each clip to train on."""

    positions: Tensor  # (clips, length) int64 frames of each clip, on the host
    frames: Packing

    @classmethod
    def drawn(cls, frames: Packing, length: int, draws: Draws, purpose: str = "segment") -> Self:
        """Choose a random stretch of `length` frames from each clip."""
        starts = (draws.uniform(purpose).double() * ((frames.lengths - length).clamp_min(0) + 1)).long()
        return cls((starts[:, None] + torch.arange(length)) % frames.lengths[:, None], frames)

    def of(self, packed: Tensor) -> Tensor:
        """Cut the segments out of packed (frames, width), and return (clips, length, width)."""
        rows = self.frames.offsets[:-1, None] + to_device(self.positions, self.frames.device)
        return repeated(packed, rows.flatten()).unflatten(0, rows.shape)

    def of_waveform(self, waveform: Tensor, hop_length: int) -> Tensor:
        """Cut the segments out of a batch's (clips, samples), and return (clips, length * hop_length)."""
        hops = functional.pad(waveform, (0, self.frames.longest * hop_length - waveform.shape[1]))
        return self.of(self.frames.pack(hops.unflatten(1, (-1, hop_length)))).flatten(1)


def wrapped(rows: Tensor, length: int) -> Tensor:
    """Repeat a tensor's rows from the start, or cut them, until there are `length`."""
    return rows[torch.arange(length, device=rows.device) % len(rows)]


def reference_mels(batch: Batch, mel: MelSpectrogram, length: int, draws: Draws, drop: float) -> tuple[Tensor, Tensor]:
    """Return a (clips, length, n_mels) stretch of each clip's reference recording, and which clips have one.

    The second result is (clips,) bool. It is false where a clip has no reference, or loses it by the chance `drop`.
    """
    samples = length * mel.settings.hop_length
    waveforms = np.zeros((len(batch), samples), np.float32)
    is_kept = draws.uniform("drop reference") >= drop
    for index, (clip, start) in enumerate(zip(batch.clips, draws.uniform("reference").tolist(), strict=True)):
        if clip.reference is None or not len(clip.reference):
            is_kept[index] = False
        else:
            waveforms[index] = np.resize(clip.reference[int(start * max(0, len(clip.reference) - samples)) :], samples)
    mels = mel(to_device(torch.from_numpy(waveforms), batch.device), torch.full((len(batch),), samples))
    return mels[:, :length], to_device(is_kept, batch.device)


def prompt_windows(mel: Tensor, length: int) -> Tensor:
    """Cut a prompt's (frames, n_mels) mel into (windows, length, n_mels), each like a reference in training."""
    windows = max(1, round(len(mel) / length))
    return wrapped(mel, windows * length).unflatten(0, (windows, length))
