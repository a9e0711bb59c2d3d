"""Who speaks, within one recording."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.sound import Sound
from tts_ds.pretrained.speaker import SpeakerModel
from tts_ds.segment.pauses import RATE, Samples

_PIECE_SECONDS = 2.0
# Cosines of Resemblyzer's embeddings. Short speech is less like its own speaker's, by up to the last.
_JOINED, _ONE_VOICE, _GROUPED, _LESS_IF_SHORT = 0.76, 0.66, 0.8, 0.12
_MOST_SPEAKERS = 500


@dataclass(frozen=True)
class Voice:
    # (pieces, width): each piece's embedding, times its seconds.
    pieces: NDArray[np.float32]

    @classmethod
    @torch.inference_mode()
    def of(cls, model: SpeakerModel, speech: Samples) -> "Voice":
        pieces = np.array_split(speech, max(1, int(len(speech) / RATE / _PIECE_SECONDS)))
        embeddings = [model.embedding(Sound(piece, RATE)).cpu().numpy() for piece in pieces]
        return cls(np.stack([_unit(own) * len(piece) / RATE for own, piece in zip(embeddings, pieces, strict=True)]))

    def __add__(self, other: "Voice") -> "Voice":
        return Voice(np.concatenate([self.pieces, other.pieces]))

    @property
    def total(self) -> NDArray[np.float32]:
        return self.pieces.sum(0)

    def may_join(self, other: "Voice") -> bool:
        return _excess(self.total, other.total) >= _JOINED

    def is_one(self) -> bool:
        before = np.cumsum(self.pieces, axis=0)[:-1]
        return all(_excess(each, self.total - each) >= _ONE_VOICE for each in before)


class Speakers:
    def __init__(self) -> None:
        self._totals: list[NDArray[np.float32]] = []

    def number(self, voice: Voice) -> int:
        """From 1. A voice that is like none so far is a new speaker."""
        likeness = [_excess(voice.total, total) for total in self._totals]
        if max(likeness, default=0) < _GROUPED and len(self._totals) < _MOST_SPEAKERS:
            self._totals.append(voice.total)
            return len(self._totals)
        self._totals[nearest := int(np.argmax(likeness))] += voice.total
        return nearest + 1


def _excess(one: NDArray[np.float32], other: NDArray[np.float32]) -> float:
    """Their cosine, with an allowance for the shorter. A sum's length is about its seconds."""
    seconds = min(np.linalg.norm(one), np.linalg.norm(other))
    return float(_unit(one) @ _unit(other) + _LESS_IF_SHORT * max(0.0, 1 - seconds / 4))


def _unit(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    return vector / max(np.linalg.norm(vector), np.float32(1e-9))
