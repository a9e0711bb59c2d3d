"""Telling who speaks when in a minute or two of speech, with no knowledge of the speakers or of their number.

Embeddings of long windows are clustered into voices. Each step of 0.1 s is then given to the voice that a short window
around it is most like, at a cost for every change. Windows that straddle a change are set aside, and both are repeated.
The thresholds are cosines of Resemblyzer's embeddings.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tts_ds.pretrained.speaker import Resemblyzer

Vectors = NDArray[np.float32]
Indexes = NDArray[np.intp]

# A frame is 10 ms.
FRAMES_A_STEP = 10
_STEP_SECONDS = 0.1
_SHORT_FRAMES, _LONG_FRAMES = 40, 120
# There is a short window for each step, and a long one for so many.
_STEPS_A_LONG_WINDOW = 3
# The clustering starts from far too many voices, so that a speaker who says one sentence has one.
_WINDOWS_A_FIRST_CLUSTER = 8
# Two clusters are one voice from this likeness on.
ONE_VOICE = 0.94
# Little speech is less like its own speaker. Its likeness gains this many seconds, divided by its length.
_ALLOWANCE_SECONDS = 0.4
# A change of voice must gain this much, summed over the steps. In a pause it costs half.
_CHANGE_COST = 0.15
_WEIGHT_OF_LONG_WINDOWS = 0.25
_ROUNDS = 3
# A long window with a change in it says little about either voice.
_WEIGHT_IF_MIXED = 0.05
# Stands for the speaker of speech that may hold two voices.
MIXED = -1


@dataclass(frozen=True)
class Voice:
    """The sound of some speech by one speaker. Two of them can be added."""

    # The sum of its unit embeddings, each times the seconds that it stands for.
    total: Vectors
    seconds: float

    @classmethod
    def of(cls, embeddings: Vectors) -> "Voice":
        """Return the voice of some 0.1 s steps of speech, from their (steps, width) embeddings."""
        weights = np.linalg.norm(embeddings, axis=1)
        return cls(embeddings.sum(0) * np.float32(_STEP_SECONDS), float(weights.sum()) * _STEP_SECONDS)

    def __add__(self, other: "Voice") -> "Voice":
        return Voice(self.total + other.total, self.seconds + other.seconds)


@dataclass(frozen=True)
class VoiceTrack:
    """The speaker of each step of 0.1 s of speech. Pauses have no steps."""

    # The middle of each step, in seconds in the recording.
    times: NDArray[np.float64]
    # The number of each step's speaker, within the recording.
    speakers: Indexes
    # The number of each step's turn. It rises at every change of speaker.
    turns: Indexes
    # (steps, width): the embedding around each step, shortened where it holds two voices.
    embeddings: Vectors

    def between(self, start: float, end: float) -> "VoiceTrack":
        """Return the steps between two times, or the nearest step if there are none."""
        first, stop = np.searchsorted(self.times, [start, end])
        if first >= stop:
            first = np.abs(self.times - start).argmin()
            stop = first + 1
        steps = slice(first, stop)
        return VoiceTrack(self.times[steps], self.speakers[steps], self.turns[steps], self.embeddings[steps])

    def changes(self) -> list[float]:
        """Return the times at which the speaker changes."""
        before = np.flatnonzero(np.diff(self.turns))
        return ((self.times[before] + self.times[before + 1]) / 2).tolist()


def diarize(model: Resemblyzer, frames: Vectors, after_pause: NDArray[np.bool_]) -> tuple[Indexes, Vectors]:
    """Return the speaker of each 0.1 s step of some speech, counted from 0, and each step's embedding.

    `frames` is (frames, 160), without the pauses. `after_pause` is true for each step that follows a pause.
    """
    long = model.sliding_embeddings(_LONG_FRAMES, _STEPS_A_LONG_WINDOW * FRAMES_A_STEP, frames)
    window_of_step = np.arange(len(after_pause)) // _STEPS_A_LONG_WINDOW
    clusters = _merged(long, _first_clusters(long))
    speakers = np.zeros(len(after_pause), np.intp)
    if clusters.max() > 0:
        short = model.sliding_embeddings(_SHORT_FRAMES, FRAMES_A_STEP, frames)
        costs = np.where(after_pause, _CHANGE_COST / 2, _CHANGE_COST)
        for _ in range(_ROUNDS):
            scores = short @ unit(_totals(short, clusters[window_of_step])).T
            scores += _WEIGHT_OF_LONG_WINDOWS * (long @ unit(_totals(long, clusters)).T)[window_of_step]
            speakers = _best_path(scores, costs)
            whole = _speakers_of_windows(speakers)
            if whole.max() == MIXED:
                break
            clusters = _merged(long, whole)
    weights = np.where(_speakers_of_windows(speakers) == MIXED, _WEIGHT_IF_MIXED, 1).astype(np.float32)
    return np.unique(speakers, return_inverse=True)[1], (long * weights[:, None])[window_of_step]


def likeness(totals: Vectors, seconds: Vectors, other_totals: Vectors, other_seconds: Vectors) -> Vectors:
    """Return the cosines between two lists of voices, as a matrix, with an allowance for those that are short."""
    window_seconds = _LONG_FRAMES / 100
    allowances = [_ALLOWANCE_SECONDS / (lengths + window_seconds) for lengths in (seconds[:, None], other_seconds)]
    return unit(totals) @ unit(other_totals).T + allowances[0] + allowances[1]


def unit(vectors: Vectors) -> Vectors:
    """Return the vectors, each scaled to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-9))


def _first_clusters(windows: Vectors) -> Indexes:
    from scipy.cluster.hierarchy import fcluster, linkage  # It comes with the `segment` extra.

    if len(windows) < 2:
        return np.zeros(len(windows), np.intp)
    return fcluster(linkage(windows, "ward"), max(2, len(windows) // _WINDOWS_A_FIRST_CLUSTER), "maxclust")


def _merged(windows: Vectors, clusters: Indexes) -> Indexes:
    """Return each speaker embedding's cluster, from 0, after joining the most alike until no two are one voice."""
    is_whole, clusters = clusters != MIXED, clusters.copy()
    while True:
        _, clusters[is_whole], counts = np.unique(clusters[is_whole], return_inverse=True, return_counts=True)
        totals = _totals(windows, clusters)
        seconds = (counts * _STEPS_A_LONG_WINDOW * _STEP_SECONDS).astype(np.float32)
        alike = np.triu(likeness(totals, seconds, totals, seconds), 1)
        if alike.max() < ONE_VOICE:
            return clusters
        first, second = np.unravel_index(alike.argmax(), alike.shape)
        clusters[clusters == second] = first


def _totals(embeddings: Vectors, clusters: Indexes) -> Vectors:
    """Return the sum of the embeddings in each cluster."""
    return (clusters == np.arange(clusters.max() + 1)[:, None]).astype(np.float32) @ embeddings


def _speakers_of_windows(speakers: Indexes) -> Indexes:
    """Return the speaker of each long window of speech, given that of each 0.1 s step. One with two is marked mixed."""
    reach = _LONG_FRAMES // FRAMES_A_STEP // 2 - 2
    middles = np.arange(0, len(speakers), _STEPS_A_LONG_WINDOW) + _STEPS_A_LONG_WINDOW // 2
    within = speakers[(middles[:, None] + np.arange(-reach, reach + 1)).clip(0, len(speakers) - 1)]
    return np.where((within == within[:, :1]).all(1), within[:, 0], MIXED)


def _best_path(scores: Vectors, costs: NDArray[np.float64]) -> Indexes:
    """Return the speakers with the highest sum of (steps, speakers) scores, less the cost of each change (Viterbi)."""
    totals, came_from = scores[0].astype(np.float64), np.zeros(scores.shape, np.intp)
    staying = np.arange(scores.shape[1])
    for step in range(1, len(scores)):
        leader = totals.argmax()
        after_change = totals[leader] - costs[step]
        came_from[step] = np.where(after_change > totals, leader, staying)
        totals = np.maximum(totals, after_change) + scores[step]
    path = np.full(len(scores), totals.argmax())
    for step in range(len(scores) - 1, 0, -1):
        path[step - 1] = came_from[step, path[step]]
    return path
