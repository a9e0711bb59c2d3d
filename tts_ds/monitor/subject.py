"""What the monitor needs of a model and its validation clips. The trainer has one kind, and other loops another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tts_ds.monitor.negatives import Negative, Transcript
from tts_ds.monitor.probes import AlignedClip, Pair
from tts_ds.monitor.reference_aligner import ReferenceAligner
from tts_ds.monitor.results import EmbeddingResult, SpeechResult

T = TypeVar("T")


class NotFiniteError(ArithmeticError):
    """The model's output on the validation clips is not finite."""


@dataclass(frozen=True)
class Measured:
    """Clips go by their keys. What a model does not have is left out."""

    # By noise level.
    fits: Mapping[float, Mapping[int, Pair]]
    ema_fits: Mapping[int, Pair] | None = None
    alignments: Mapping[int, AlignedClip] = field(default_factory=dict)
    # Whether the model speaks with the durations that its alignments predict.
    predicts_durations: bool = False
    leak: float | None = None
    embedding: EmbeddingResult | None = None


class Subject(ABC):
    """On several ranks, all of them make each call, and get the same result."""

    reference: ReferenceAligner | None
    # Of the training audio, by source.
    shares: Mapping[str, float]
    # Whether a model without an aligner is given its text already spread over the frames.
    has_aligned_text = False

    @abstractmethod
    def transcripts(self) -> Sequence[Transcript]:
        """Of the validation clips."""

    @abstractmethod
    def measure(self, negatives: Mapping[int, Negative]) -> Measured: ...

    @abstractmethod
    def speak(self) -> SpeechResult | None:
        """What its samples are like, if it makes any at this probe."""

    @abstractmethod
    def on_first_rank(self, work: Callable[[], T]) -> T: ...
