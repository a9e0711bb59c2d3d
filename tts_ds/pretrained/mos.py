"""A predicted mean opinion score (MOS), from 1 to 5, by Distill-MOS (Stahl and Gamper, 2025).

The model is a convolutional network, which does nine tenths of the work and looks only 80 ms to either side, and then
a transformer over a window of 7.68 s. Its own code pads a shorter clip to a whole window, and runs both parts on a new
window for each further second of a longer one. Here the convolutions skip the padding, and hear each second once.
"""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.sound import Sound
from tts_ds.errors import UserError
from tts_ds.utils.imports import import_extra

DISTILLMOS = "distillmos"
_RATE = 16_000
# Only the start of a longer clip is heard.
_LONGEST_SECONDS = 30
# The convolutions give one frame for so many samples, and the transformer takes so many frames.
_HOP, _WINDOW_FRAMES = 320, 384
# No frame depends on samples that are further away than this many frames.
_REACH_FRAMES = 5
# The audio in one batch, padding included. A CPU is fastest while the activations fit its caches.
_BATCH_SECONDS = {"cuda": 120, "cpu": 8}


class MOSModel:
    """The Distill-MOS model. `setting` is the flag or recipe key that named it, for error messages."""

    def __init__(self, name: str, setting: str) -> None:
        if name.lower() != DISTILLMOS:
            raise UserError(f"{setting} is {name!r}. Set it to {DISTILLMOS}, or to none.")
        # The package prints where its weights lie, which would spoil --json.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            self.model = import_extra(DISTILLMOS, "eval", setting).ConvTransformerSQAModel().eval()
        self._device = torch.device("cpu")
        self._silence: torch.Tensor | None = None

    def to(self, device: torch.device) -> None:
        self.model.to(device)
        self._device, self._silence = device, None

    @torch.no_grad()
    def predict(self, sound: Sound) -> float:
        """Return the score that the model's own code gives, which can be compared with published figures."""
        samples = _heard(sound)
        if _fits_one_window(samples):
            return self._batch_scores([samples])[0]
        return float(self.model(torch.from_numpy(samples)[None].to(self._device)))

    @torch.no_grad()
    def predict_many(self, sounds: Sequence[Sound]) -> list[float]:
        """Return a score for each sound, in batches and in a time that is proportional to their length.

        Up to 7.68 s it is the score of `predict`. A longer clip is covered by the fewest windows, and not by one for
        each second, which moves its score a little.
        """
        clips = [_heard(sound) for sound in sounds]
        scores: dict[int, float] = {}
        for batch in self._batches(clips):
            scores.update(zip(batch, self._batch_scores([clips[index] for index in batch]), strict=True))
        return [scores[index] for index in range(len(clips))]

    def _batches(self, clips: Sequence[NDArray[np.float32]]) -> Iterator[list[int]]:
        """Yield the indexes of clips of similar length. Clips that fit one window never share a batch with others."""
        budget = _BATCH_SECONDS[self._device.type] * _RATE
        waiting = sorted(range(len(clips)), key=lambda index: -len(clips[index]))
        while waiting:
            longest = clips[waiting[0]]
            fitting = waiting[: max(1, budget // max(1, len(longest)))]
            batch = [index for index in fitting if _fits_one_window(clips[index]) == _fits_one_window(longest)]
            yield batch
            waiting = waiting[len(batch) :]

    def _batch_scores(self, clips: Sequence[NDArray[np.float32]]) -> list[float]:
        """Return the scores of a batch whose longest clip is the first."""
        # The last frames feel the end of the batch, so they must lie beyond the reach of every clip's sound.
        frames = _frames_of(clips[0]) + 2 * _REACH_FRAMES
        if _fits_one_window(clips[0]):
            features = self._features(clips, min(frames, _WINDOW_FRAMES))
            if frames < _WINDOW_FRAMES:
                features = self._followed_by_silence(features[:, :-_REACH_FRAMES])
            return self._window_scores(features).tolist()
        windows = []
        for clip, features in zip(clips, self._features(clips, frames), strict=True):
            count = math.ceil(_frames_of(clip) / _WINDOW_FRAMES)
            starts = np.linspace(0, _frames_of(clip) - _WINDOW_FRAMES, count).astype(int)
            windows.append(torch.stack([features[start : start + _WINDOW_FRAMES] for start in starts]))
        scores = self._window_scores(torch.cat(windows)).cpu()
        return [float(of_clip.mean()) for of_clip in scores.split([len(of_clip) for of_clip in windows])]

    def _features(self, clips: Sequence[NDArray[np.float32]], frames: int) -> torch.Tensor:
        """Return the convolutions' output for clips that are padded to so many frames: (clips, frames, channels)."""
        batch = np.zeros((len(clips), frames * _HOP), np.float32)
        for row, clip in zip(batch, clips, strict=True):
            row[: len(clip)] = clip / (np.abs(clip).max(initial=0) + 1e-8)
        return self.model.cnn(torch.from_numpy(batch).to(self._device)).transpose(1, 2)

    def _followed_by_silence(self, features: torch.Tensor) -> torch.Tensor:
        """Return the MOS model's features padded to a whole window with those of silence, which are computed once."""
        if self._silence is None:
            self._silence = self._features([np.zeros(0, np.float32)], _WINDOW_FRAMES)
        return torch.cat([features, self._silence[:, features.shape[1] :].expand(len(features), -1, -1)], dim=1)

    def _window_scores(self, windows: torch.Tensor) -> torch.Tensor:
        """Return the score of each window of features, which are shaped (windows, frames, channels)."""
        return 1 + 4 * self.model.transformer_pool_attn(windows).flatten()


def _heard(sound: Sound) -> NDArray[np.float32]:
    return sound.at(_RATE)[: _LONGEST_SECONDS * _RATE]


def _frames_of(samples: NDArray[np.float32]) -> int:
    return math.ceil(len(samples) / _HOP)


def _fits_one_window(samples: NDArray[np.float32]) -> bool:
    return _frames_of(samples) <= _WINDOW_FRAMES
