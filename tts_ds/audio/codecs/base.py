"""The base classes of feature extractors, which `tts-ds encode` runs, and of codecs, which can also decode."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tts_ds.errors import UserError
from tts_ds.features import CODES, Features
from tts_ds.frozen import digest_of


class Extractor(nn.Module, ABC):
    """A network that turns audio into frames of features. It is built with no arguments, and moved to the device."""

    # A model asks for them as "features/NAME".
    name: str
    # The rate of the audio that `encode` takes.
    sample_rate: int
    frame_rate: float
    channels: int
    # Change it when the code changes, so that old and new features are never mixed. The weights are hashed anyway.
    revision: str = ""
    # The name that it was loaded by.
    source: str = ""

    @abstractmethod
    def encode(self, waveforms: Tensor) -> Tensor:
        """Encode (clips, samples) as (clips, frames, channels). The clips come padded with zeros to whole frames."""

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    def frames(self, samples: int) -> int:
        """Return the number of frames that a clip of so many samples gets."""
        return math.ceil(round(samples * self.frame_rate / self.sample_rate, 6))

    @torch.inference_mode()
    def encode_clips(self, clips: Sequence[NDArray[np.float32]], device: torch.device) -> list[Tensor]:
        """Encode clips of any lengths in one batch, and return each clip's frames on the host, without padding."""
        lengths = [self.frames(len(clip)) for clip in clips]
        padded = np.zeros((len(clips), math.ceil(max(lengths) * self.sample_rate / self.frame_rate)), np.float32)
        for row, clip in zip(padded, clips, strict=True):
            row[: len(clip)] = clip
        encoded = self.encode(torch.from_numpy(padded).to(device)).cpu()
        if encoded.ndim != 3 or (len(encoded), encoded.shape[2]) != (len(clips), self.channels):
            wanted = f"({len(clips)}, frames, {self.channels})"
            raise UserError(
                f"{self.source} gave features of shape {tuple(encoded.shape)}. Make `encode` give {wanted}."
            )
        return [frames[:length] for frames, length in zip(encoded, lengths, strict=True)]

    def digest(self) -> str:
        """Return a hash of the weights and the revision, which tells this extractor from any other."""
        return hashlib.sha256(f"{digest_of(self)} {self.revision}".encode()).hexdigest()

    def features(self) -> Features:
        """Return the record that is stored with this extractor's features: its source, hash, channels and rates."""
        return Features(self.source, self.revision, self.digest(), self.channels, 0, self.frame_rate, self.sample_rate)


class Codec(Extractor):
    """An extractor of integer codes that can be decoded to audio. The first few codebooks must decode on their own."""

    name = CODES
    codebook_size: int

    @property
    def output_rate(self) -> int:
        """The sample rate of the audio that `decode` gives."""
        return self.sample_rate

    @abstractmethod
    def decode(self, codes: Tensor) -> Tensor:
        """Decode (frames, codebooks) int64 codes to (samples,)."""

    def keep_codebooks(self, count: int) -> None:
        """Tell the codec that only its first `count` codebooks are kept, so that it may skip the others' work."""

    def features(self) -> Features:
        sizes = self.channels, self.codebook_size, self.frame_rate, self.output_rate
        return Features(self.source, self.revision, self.digest(), *sizes)
