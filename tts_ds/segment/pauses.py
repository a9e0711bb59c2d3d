"""A recording as a stream of windows that end in pauses, by Silero VAD."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.utils.imports import import_extra

RATE = 16_000
_FRAME = 512
_FRAME_SECONDS = _FRAME / RATE
# Speech begins above the first probability, and ends below the second.
_SPEECH, _SILENCE = 0.5, 0.35
# In frames.
_SHORTEST_PAUSE, _SHORTEST_SPEECH = 4, 4
_SHORTEST_WINDOW, _LONGEST_WINDOW, _LOOK_AHEAD = (round(seconds / _FRAME_SECONDS) for seconds in (8, 22, 2))
# Of what lies around speech, so much is kept with it.
MARGIN_SECONDS = 0.75

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Window:
    """Times are seconds in the recording."""

    start: float
    samples: Samples
    # The start and end of each stretch of speech.
    speech: list[tuple[float, float]]

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / RATE

    def cut(self, start: float, end: float) -> "Window":
        first, last = (max(0, round((time - self.start) * RATE)) for time in (start, end))
        return Window(self.start + first / RATE, self.samples[first:last], [])


class VoiceDetector:
    def __init__(self) -> None:
        # Its import sets torch to one thread.
        threads = torch.get_num_threads()
        with warnings.catch_warnings(action="ignore"):
            self.model = import_extra("silero_vad", "segment", "`segment`").load_silero_vad()
        torch.set_num_threads(threads)

    def windows(self, blocks: Iterable[Samples]) -> Iterator[Window]:
        """Those that hold speech."""
        self.model.reset_states()
        samples, chances, first = np.zeros(0, np.float32), np.zeros(0), 0
        for block in blocks:
            samples = np.concatenate([samples, block])
            chances = np.append(chances, self.chances(samples[len(chances) * _FRAME :]))
            while len(chances) >= _LONGEST_WINDOW + _LOOK_AHEAD:
                cut = _best_cut(chances)
                yield from _window(first, samples[: cut * _FRAME], chances[:cut])
                samples, chances, first = samples[cut * _FRAME :], chances[cut:], first + cut
        yield from _window(first, samples, chances)

    @torch.inference_mode()
    def chances(self, samples: Samples) -> list[float]:
        """Of speech, in each whole frame. The model goes on from the frames before."""
        frames = torch.from_numpy(samples[: len(samples) // _FRAME * _FRAME]).view(-1, 1, _FRAME)
        return [float(self.model(frame, RATE)) for frame in frames]


def _speech(chances: NDArray[np.float64]) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(chances >= _SILENCE, prepend=False, append=False)).reshape(-1, 2)
    found: list[list[int]] = []
    for start, end in (edge for edge in edges.tolist() if chances[slice(*edge)].max() >= _SPEECH):
        if found and start - found[-1][1] < _SHORTEST_PAUSE:
            found[-1][1] = end
        else:
            found.append([start, end])
    return [each for each in found if each[1] - each[0] >= _SHORTEST_SPEECH]


def _best_cut(chances: NDArray[np.float64]) -> int:
    """In the longest pause, or failing any where speech is least likely."""
    edges = np.array([0, *(edge for each in _speech(chances) for edge in each), len(chances)]).reshape(-1, 2)
    usable = edges[(edges[:, 1] > _SHORTEST_WINDOW) & (edges[:, 0] < _LONGEST_WINDOW)]
    if not len(usable):
        return _SHORTEST_WINDOW + int(chances[_SHORTEST_WINDOW:_LONGEST_WINDOW].argmin())
    start, end = usable[np.argmax(np.diff(usable))]
    return int(max((start + end) // 2, 1))


def _window(first: int, samples: Samples, chances: NDArray[np.float64]) -> Iterator[Window]:
    if speech := [
        ((first + start) * _FRAME_SECONDS, (first + end) * _FRAME_SECONDS) for start, end in _speech(chances)
    ]:
        whole = Window(first * _FRAME_SECONDS, samples, [])
        trimmed = whole.cut(speech[0][0] - MARGIN_SECONDS, speech[-1][1] + MARGIN_SECONDS)
        yield Window(trimmed.start, trimmed.samples, speech)
