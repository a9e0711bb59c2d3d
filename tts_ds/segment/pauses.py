"""Dividing a recording into windows of about 20 s that end in pauses, with Silero's voice activity detector."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.segment.voices import VoiceTrack
from tts_ds.utils.imports import import_extra

RATE = 16_000
_FRAME = 512
_FRAME_SECONDS = _FRAME / RATE
# Speech begins above the first probability, and ends below the second.
_SPEECH, _SILENCE = 0.5, 0.35
# These lengths are in frames.
_SHORTEST_PAUSE, _SHORTEST_SPEECH = 4, 4
_SHORTEST_WINDOW, _LONGEST_WINDOW, _LOOK_AHEAD = (round(seconds / _FRAME_SECONDS) for seconds in (8, 22, 2))
# This much audio before and after speech is kept with it.
MARGIN_SECONDS = 0.75

Samples = NDArray[np.float32]
# A start and an end, in seconds in the recording.
Span = tuple[float, float]


@dataclass(frozen=True)
class Window:
    """A part of a recording, with what is known of the speech in it. Times are seconds in the recording."""

    start: float
    samples: Samples
    # The stretches of speech, in order.
    speech: list[Span]
    # Who speaks when, once that has been worked out.
    track: VoiceTrack | None = None
    # The spans in which two voices may overlap.
    mixed: list[Span] = field(default_factory=list)

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / RATE

    def cut(self, start: float, end: float) -> "Window":
        """Return the window's audio between two times, without what is known of the speech in it."""
        first, last = (max(0, round((time - self.start) * RATE)) for time in (start, end))
        return Window(self.start + first / RATE, self.samples[first:last], [])


class VoiceDetector:
    """Finds the speech and the pauses in a recording."""

    def __init__(self) -> None:
        # Importing silero_vad sets torch to one thread.
        threads = torch.get_num_threads()
        with warnings.catch_warnings(action="ignore"):
            self.model = import_extra("silero_vad", "segment", "`segment`").load_silero_vad()
        torch.set_num_threads(threads)

    def windows(self, blocks: Iterable[Samples], start: float = 0.0) -> Iterator[Window]:
        """Yield the stretches of about 20 s that hold speech.

        `blocks` are the whole recording, skipped up to `start`.
        """
        self.model.reset_states()
        samples, probabilities, first = np.zeros(0, np.float32), np.zeros(0), int(np.ceil(start / _FRAME_SECONDS))
        to_skip = first * _FRAME
        for block in blocks:
            samples = np.concatenate([samples, block[to_skip:]])
            to_skip = max(0, to_skip - len(block))
            probabilities = np.append(probabilities, self.probabilities(samples[len(probabilities) * _FRAME :]))
            while len(probabilities) >= _LONGEST_WINDOW + _LOOK_AHEAD:
                cut = _best_cut(probabilities)
                yield from _window(first, samples[: cut * _FRAME], probabilities[:cut])
                samples, probabilities, first = samples[cut * _FRAME :], probabilities[cut:], first + cut
        yield from _window(first, samples, probabilities)

    @torch.inference_mode()
    def probabilities(self, samples: Samples) -> list[float]:
        """Return the probability of speech in each whole frame. The model remembers the frames of earlier calls."""
        frames = torch.from_numpy(samples[: len(samples) // _FRAME * _FRAME]).view(-1, 1, _FRAME)
        return [float(self.model(frame, RATE)) for frame in frames]


def _speech(probabilities: NDArray[np.float64]) -> list[list[int]]:
    """Return the first frame of each stretch of speech, and the frame after its last."""
    edges = np.flatnonzero(np.diff(probabilities >= _SILENCE, prepend=False, append=False)).reshape(-1, 2)
    found: list[list[int]] = []
    for start, end in edges.tolist():
        if probabilities[start:end].max() < _SPEECH:
            continue
        if found and start - found[-1][1] < _SHORTEST_PAUSE:
            found[-1][1] = end
        else:
            found.append([start, end])
    return [[start, end] for start, end in found if end - start >= _SHORTEST_SPEECH]


def _best_cut(probabilities: NDArray[np.float64]) -> int:
    """Return the frame at which to end a stretch of audio: in its longest pause, or where speech is least likely."""
    edges = [edge for stretch in _speech(probabilities) for edge in stretch]
    pauses = np.array([0, *edges, len(probabilities)]).reshape(-1, 2)
    usable = pauses[(pauses[:, 1] > _SHORTEST_WINDOW) & (pauses[:, 0] < _LONGEST_WINDOW)]
    if not len(usable):
        return _SHORTEST_WINDOW + int(probabilities[_SHORTEST_WINDOW:_LONGEST_WINDOW].argmin())
    start, end = usable[np.argmax(np.diff(usable))]
    return int(max((start + end) // 2, 1))


def _window(first: int, samples: Samples, probabilities: NDArray[np.float64]) -> Iterator[Window]:
    """Yield the stretch of a recording that starts at frame `first`, trimmed to its speech, unless it has none."""
    stretches = _speech(probabilities)
    speech = [((first + start) * _FRAME_SECONDS, (first + end) * _FRAME_SECONDS) for start, end in stretches]
    if speech:
        whole = Window(first * _FRAME_SECONDS, samples, [])
        trimmed = whole.cut(speech[0][0] - MARGIN_SECONDS, speech[-1][1] + MARGIN_SECONDS)
        yield Window(trimmed.start, trimmed.samples, speech)
