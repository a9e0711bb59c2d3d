"""Log-mel spectrograms: the natural log of filtered magnitudes, in the convention of one of two vocoders.

Vocos centres a frame on every hop and uses HTK filters. BigVGAN centres one between hops and uses Slaney's.
"""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from tts_ds.audio.torchaudio_ops import melscale_fbanks
from tts_ds.config.schema import AudioConfig
from tts_ds.errors import UserError
from tts_ds.transfer import to_device
from tts_ds.utils.buckets import bucketed_rfft

# As in F5-TTS and BigVGAN. Vocos's own is 1e-7, which only digital silence reaches.
MAGNITUDE_FLOOR = 1e-5
_DEFAULT_FRAMES_PER_SECOND = 50
_BIGVGAN_ADDED_POWER = 1e-9


@dataclass(frozen=True)
class MelSettings:
    """The settings that define a mel spectrogram. A model and its vocoder must have the same."""

    sample_rate: int
    n_mels: int
    hop_length: int
    n_fft: int
    # In hertz. None: half the sample rate.
    f_max: float | None = None
    convention: Literal["vocos", "bigvgan"] = "vocos"

    @classmethod
    def of(cls, audio: AudioConfig, shard_rate: int) -> Self:
        """Return a recipe's mel settings, with its unset keys worked out from the sample rate."""
        rate = audio.sample_rate or shard_rate
        hop = audio.hop_length or round(rate / _DEFAULT_FRAMES_PER_SECOND)
        n_fft = audio.n_fft or 1 << (3 * hop - 1).bit_length()
        if n_fft % 2 or n_fft < 2 * hop:
            raise UserError(
                f"audio.n_fft is {n_fft}. Set it to an even number of at least {2 * hop} (twice audio.hop_length), "
                "so that the frames overlap enough to be turned back into sound."
            )
        if audio.n_mels > n_fft // 2:
            raise UserError(f"audio.n_mels is {audio.n_mels}. Set it to {n_fft // 2} or less, or raise audio.n_fft.")
        f_max = audio.f_max if audio.f_max is not None and audio.f_max < rate / 2 else None
        return cls(rate, audio.n_mels, hop, n_fft, f_max, audio.convention)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop_length

    @property
    def margin(self) -> int:
        """The number of samples by which the first frame starts before the clip."""
        return (self.n_fft - self.hop_length if self.convention == "bigvgan" else self.n_fft) // 2

    def frames(self, samples: int) -> int:
        """Return the number of mel frames that a clip of so many samples has."""
        return max(0, samples + 2 * self.margin - self.n_fft) // self.hop_length + 1

    def filters(self) -> Tensor:
        """Return the weight of each frequency in each mel bin, as (n_fft / 2 + 1, n_mels)."""
        f_max = self.f_max or self.sample_rate / 2
        norm, scale = ("slaney", "slaney") if self.convention == "bigvgan" else (None, "htk")
        return melscale_fbanks(self.n_fft // 2 + 1, 0.0, f_max, self.n_mels, self.sample_rate, norm, scale)


class MelSpectrogram:
    """A function from padded waveforms to log mels. A clip's mel is the same alone or beside longer clips."""

    def __init__(self, settings: MelSettings) -> None:
        self.settings = settings
        self._constants: dict[torch.device, tuple[Tensor, Tensor]] = {}

    def __call__(self, waveform: Tensor, sample_lengths: Tensor) -> Tensor:
        """Return (clips, frames, n_mels) float32 log mels of (clips, samples), with zeros in the padding.

        `sample_lengths` is (clips,), on the host.
        """
        if waveform.device.type != "cpu" or waveform.requires_grad or len(waveform) == 1:
            return self._all_at_once(waveform, sample_lengths)
        # One clip's spectrum stays in a CPU's cache, and has no padding to transform.
        frames = self.settings.frames(waveform.shape[1])
        mels = torch.zeros(len(waveform), frames, self.settings.n_mels)
        for index, samples in enumerate(sample_lengths.tolist()):
            [mel] = self._all_at_once(waveform[index : index + 1, :samples], sample_lengths[index : index + 1])
            mels[index, : len(mel)] = mel
        return mels

    def _all_at_once(self, waveform: Tensor, sample_lengths: Tensor) -> Tensor:
        device, settings = waveform.device, self.settings
        mel = (self.magnitudes(waveform, sample_lengths) @ self._constants[device][1]).clamp_min(MAGNITUDE_FLOOR).log()
        lengths = to_device(sample_lengths, device)[:, None]
        last_frame = (lengths + 2 * settings.margin - settings.n_fft).clamp_min(0) // settings.hop_length
        is_padding = torch.arange(mel.shape[1], device=device) > last_frame
        return mel.masked_fill(is_padding[..., None], 0.0)

    def magnitudes(self, waveform: Tensor, sample_lengths: Tensor) -> Tensor:
        """Return the linear spectrogram, as (clips, frames, n_fft / 2 + 1). Its values in the padding mean nothing."""
        device, settings = waveform.device, self.settings
        if device not in self._constants:
            self._constants[device] = torch.hann_window(settings.n_fft).to(device), settings.filters().to(device)
        window, lengths = self._constants[device][0], to_device(sample_lengths, device)[:, None]
        # Enough for one whole frame of even the shortest clip.
        reach = settings.n_fft - settings.margin
        end = reach + max(waveform.shape[1] + settings.margin, reach)
        extended = _reflect_ends(waveform.float(), lengths, reach)[:, reach - settings.margin : end]
        spectrum = bucketed_rfft(extended.unfold(1, settings.n_fft, settings.hop_length) * window)
        # Several times faster on a CPU than the complex `abs`.
        power = spectrum.real.square() + spectrum.imag.square()
        return (power + _BIGVGAN_ADDED_POWER if settings.convention == "bigvgan" else power.clamp_min(1e-30)).sqrt()


def _reflect_ends(waveform: Tensor, lengths: Tensor, margin: int) -> Tensor:
    """Mirror `margin` samples at each clip's own ends, back and forth where the clip is shorter than that."""
    if waveform.shape[1] == 0:
        return waveform.new_zeros(len(waveform), 2 * margin)

    def mirrored(positions: Tensor) -> Tensor:
        period = (2 * (lengths - 1)).clamp_min(1)
        folded = positions % period
        return waveform.gather(1, torch.minimum(folded, period - folded))

    steps = torch.arange(margin, device=waveform.device)
    extended = torch.cat([mirrored(steps - margin), waveform, waveform.new_zeros(len(waveform), margin)], dim=1)
    return extended.scatter(1, margin + lengths + steps, mirrored(lengths + steps))
