"""How alike two voices are: by Resemblyzer's encoder, or by an x-vector model such as WavLM's."""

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
    model: nn.Module

    def to(self, device: torch.device) -> None:
        self.model.to(device)

    def similarity(self, first: Sound, second: Sound) -> float:
        """The cosine of their embeddings."""
        with torch.no_grad():
            return float(torch.cosine_similarity(self.embedding(first), self.embedding(second), dim=0))

    @abstractmethod
    def embedding(self, sound: Sound) -> Tensor: ...


def load_speaker_model(name: str, setting: str) -> SpeakerModel:
    return _Resemblyzer(setting) if name.lower() == RESEMBLYZER else _XVector(name, setting)


class _XVector(SpeakerModel):
    def __init__(self, name: str, setting: str) -> None:
        wanted = f"{RESEMBLYZER}, or an x-vector model: its folder, or a name such as microsoft/wavlm-base-sv"
        source = Pretrained(name, setting, wanted)
        self.model = source.model("AutoModelForAudioXVector").float()
        self._features = source.part("AutoFeatureExtractor")

    def embedding(self, sound: Sound) -> Tensor:
        rate = self._features.sampling_rate
        inputs = self._features(_bounded(sound, rate), sampling_rate=rate, return_tensors="pt")
        return self.model(**inputs.to(self.model.device)).embeddings[0]


class _Resemblyzer(SpeakerModel):
    """A GE2E encoder (Wan et al., 2018) with that package's weights. Its code needs a setuptools that is gone."""

    # As it was trained: windows of 1.6 s, at -30 dB of full scale, with no long silence.
    _RATE, _WINDOW_FRAMES, _LEVEL = 16_000, 160, 10 ** (-30 / 20)
    _SILENT_SHARE, _PAUSE_FRAMES = 1e-4, 21

    def __init__(self, setting: str) -> None:
        require_extra(RESEMBLYZER, "eval", setting)
        path = Path(str(getattr(find_spec(RESEMBLYZER), "origin", ""))).with_name("pretrained.pt")
        weights = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
        self._lstm, self._linear = nn.LSTM(40, 256, 3, batch_first=True), nn.Linear(256, 256)
        self.model = nn.ModuleDict({"lstm": self._lstm, "linear": self._linear}).eval().requires_grad_(False)
        self.model.load_state_dict({name: weights[name] for name in self.model.state_dict()})
        self._mel = MelSpectrogram(self._RATE, 400, hop_length=160, n_mels=40, norm="slaney", mel_scale="slaney")

    def embedding(self, sound: Sound) -> Tensor:
        samples = _bounded(sound, self._RATE)
        mel = self._mel(torch.from_numpy(samples * np.float32(self._LEVEL / max(rms(samples), 1e-6)))).T
        nearby = functional.max_pool1d(mel.sum(1)[None], self._PAUSE_FRAMES, 1, self._PAUSE_FRAMES // 2)[0]
        mel = mel[nearby >= self._SILENT_SHARE * nearby.max()]
        length = min(len(mel), self._WINDOW_FRAMES)
        starts = np.linspace(0, len(mel) - length, 1 + -(-2 * (len(mel) - length) // length)).astype(int)
        windows = torch.stack([mel[start : start + length] for start in starts]).to(self._linear.weight.device)
        return functional.normalize(self._linear(self._lstm(windows)[1][0][-1]).relu(), dim=1).mean(0)


def _bounded(sound: Sound, rate: int) -> NDArray[np.float32]:
    samples = sound.at(rate)[: _LONGEST_SECONDS * rate]
    return np.resize(samples, max(len(samples), _SHORTEST_SECONDS * rate))
