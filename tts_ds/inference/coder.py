"""Conversion between sound and the frames that a model predicts."""

import threading
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.audio.codecs import codec_of
from tts_ds.audio.decode import resample
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audio.tempo import at_speed
from tts_ds.audio.vocoders import Vocoder
from tts_ds.contract import ModelSetup, Speech

# All models of a process share a codec, which is moved to the device of whichever uses it.
_CODEC_LOCK = threading.Lock()


class Coder:
    """Converts between sound and the frames that a model predicts, by a mel spectrogram and a vocoder, or by a codec.

    Waveforms are (samples,) at the model's rate, and frames are (frames, channels).
    """

    def __init__(self, setup: ModelSetup, device: torch.device, vocoder: Vocoder | None = None) -> None:
        self._setup, self._target, self._device, self._given_vocoder = setup, setup.target, device, vocoder

    def mel(self, waveform: Tensor) -> Tensor:
        """Return the mel of a waveform, whatever the model predicts."""
        return MelSpectrogram(self._setup.mel)(waveform[None], torch.tensor([len(waveform)]))[0]

    def encode(self, waveform: Tensor) -> Tensor:
        """Return the frames that the model would have to predict for this waveform."""
        if self._target.features is None:
            return self.mel(waveform)
        with _CODEC_LOCK:
            codec = codec_of(self._target.features).to(self._device)
            samples = resample(waveform.float().cpu().numpy(), self._setup.mel.sample_rate, codec.sample_rate)
            (codes,) = codec.encode_clips([samples], self._device)
        return codes[:, : self._target.channels].to(self._device, torch.int64, copy=True)

    @torch.no_grad()
    def decode(self, frames: Tensor, seed: int = 0) -> Tensor:
        """Return the sound of predicted mel frames or codes, on the host. Only a vocoder uses the seed."""
        if self._target.features is None:
            return self._vocoder(frames, seed)
        with _CODEC_LOCK:
            codec = codec_of(self._target.features).to(self._device)
            samples = codec.decode(frames.to(self._device)).float().cpu().numpy()
        return torch.from_numpy(resample(samples, codec.output_rate, self._setup.mel.sample_rate))

    def decode_stored(self, codes: NDArray[Any]) -> Tensor:
        """Return the sound of a clip's stored codes, from as many of their codebooks as the model predicts."""
        return self.decode(torch.from_numpy(codes[:, : self._target.channels].astype(np.int64)))

    def waveform_of(self, speech: Speech, seed: int = 0) -> Tensor:
        """Return the sound of what a model has spoken, decoding it unless it is a waveform already."""
        if speech.mel is not None:
            waveform = self._vocoder(speech.mel, seed)
        elif speech.target is not None:
            waveform = self.decode(speech.target, seed)
        else:
            assert speech.waveform is not None
            waveform = speech.waveform
        return at_speed(waveform, speech.remaining_speed)

    @cached_property
    def _vocoder(self) -> Vocoder:
        return self._given_vocoder or GriffinLim(self._setup.mel)
