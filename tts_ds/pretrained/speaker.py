"""Models that tell how alike two voices are: Resemblyzer's encoder, or an x-vector model such as WavLM's."""

from abc import ABC, abstractmethod
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio.samples import rms
from tts_ds.audio.sound import Sound
from tts_ds.audio.torchaudio_ops import MelSpectrogram
from tts_ds.utils.imports import require_extra
from tts_ds.utils.pretrained import Pretrained

RESEMBLYZER = "resemblyzer"
# Convolutions need some length, and attention grows with the square of it.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1, 30


class SpeakerModel(ABC):
    """A model that turns speech into an embedding of its speaker's voice."""

    model: nn.Module

    def to(self, device: torch.device) -> None:
        self.model.to(device)

    def similarity(self, first: Sound, second: Sound) -> float:
        """Return the cosine between the voice embeddings of two sounds."""
        with torch.no_grad():
            return float(torch.cosine_similarity(self.embedding(first), self.embedding(second), dim=0))

    @abstractmethod
    def embedding(self, sound: Sound) -> Tensor:
        """Return one vector for the voice in the first 30 s of a sound."""


def load_speaker_model(name: str, setting: str) -> SpeakerModel:
    """Load the speaker model of this name. `setting` is the flag or recipe key that errors mention."""
    return Resemblyzer(setting) if name.lower() == RESEMBLYZER else _XVector(name, setting)


class _XVector(SpeakerModel):
    def __init__(self, name: str, setting: str) -> None:
        wanted = f"{RESEMBLYZER}, or an x-vector model: its folder, or a name such as microsoft/wavlm-base-sv"
        pretrained = Pretrained(name, setting, wanted)
        self.model = pretrained.model("AutoModelForAudioXVector").float()
        self._features = pretrained.part("AutoFeatureExtractor")

    def embedding(self, sound: Sound) -> Tensor:
        rate = self._features.sampling_rate
        inputs = self._features(_bounded(sound, rate), sampling_rate=rate, return_tensors="pt")
        return self.model(**inputs.to(self.model.device)).embeddings[0]


class Resemblyzer(SpeakerModel):
    """A GE2E speaker encoder (Wan et al., 2018) with the weights of the Resemblyzer package.

    The package's own code is not used, as it needs a setuptools that is gone.
    """

    # It was trained on windows of 1.6 s, at -30 dB of full scale, with no long silence.
    _RATE, _HOP, _WINDOW_FRAMES, _LEVEL = 16_000, 160, 160, 10 ** (-30 / 20)
    _SILENT_SHARE, _PAUSE_FRAMES = 1e-4, 21
    _WINDOWS_A_BATCH = 128

    def __init__(self, setting: str) -> None:
        require_extra(RESEMBLYZER, "eval", setting)
        path = Path(str(getattr(find_spec(RESEMBLYZER), "origin", ""))).with_name("pretrained.pt")
        weights = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
        self._lstm, self._linear = nn.LSTM(40, 256, 3, batch_first=True), nn.Linear(256, 256)
        self.model = nn.ModuleDict({"lstm": self._lstm, "linear": self._linear}).eval().requires_grad_(False)
        self.model.load_state_dict({name: weights[name] for name in self.model.state_dict()})
        self._mel = MelSpectrogram(self._RATE, 400, hop_length=self._HOP, n_mels=40, norm="slaney", mel_scale="slaney")

    def embedding(self, sound: Sound) -> Tensor:
        samples = _bounded(sound, self._RATE)
        mel = self._mel(torch.from_numpy(samples * np.float32(self._LEVEL / max(rms(samples), 1e-6)))).T
        nearby = functional.max_pool1d(mel.sum(1)[None], self._PAUSE_FRAMES, 1, self._PAUSE_FRAMES // 2)[0]
        mel = mel[nearby >= self._SILENT_SHARE * nearby.max()]
        length = min(len(mel), self._WINDOW_FRAMES)
        starts = np.linspace(0, len(mel) - length, 1 + -(-2 * (len(mel) - length) // length)).astype(int)
        return self._encoded(torch.stack([mel[start : start + length] for start in starts])).mean(0)

    @torch.inference_mode()
    def sliding_embeddings(self, length: int, hop: int, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a unit embedding for every `hop` frames of speech, from the `length` frames around their middle.

        `frames` is (frames, 160): speech at 16 kHz, in rows of 10 ms. Each window is brought to one loudness.
        """
        samples = torch.from_numpy(frames)
        mel, power = self._mel(samples.flatten()).T, samples.square().mean(1)
        length = min(length, len(frames))
        starts = (torch.arange(0, len(frames), hop) + (hop - length) // 2).clamp(0, len(frames) - length)
        embeddings = []
        for indexes in (starts[:, None] + torch.arange(length)).split(self._WINDOWS_A_BATCH):
            gains = self._LEVEL**2 / power[indexes].mean(1).clamp(min=1e-12)
            embeddings.append(self._encoded(mel[indexes] * gains[:, None, None]))
        return torch.cat(embeddings).cpu().numpy()

    def _encoded(self, windows: Tensor) -> Tensor:
        """Return a unit embedding for each window of a (windows, frames, 40) mel spectrogram."""
        _, (hidden, _) = self._lstm(windows.to(self._linear.weight.device))
        return functional.normalize(self._linear(hidden[-1]).relu(), dim=1)


def _bounded(sound: Sound, rate: int) -> NDArray[np.float32]:
    """Return a sound's samples at `rate`, cut off if it is too long for a model and repeated if it is too short."""
    samples = sound.at(rate)[: _LONGEST_SECONDS * rate]
    return np.resize(samples, max(len(samples), _SHORTEST_SECONDS * rate))
