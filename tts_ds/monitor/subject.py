"""The monitor's view of a model and its validation clips. Our trainer and a user's own loop each provide one."""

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
    """The monitor's measurements of single clips at one update, by clip key. What a model lacks is left empty."""

    # The losses with the live weights, by noise level.
    fits: Mapping[float, Mapping[int, Pair]]
    # The losses with the averaged weights, at the first noise level.
    ema_fits: Mapping[int, Pair] | None = None
    alignments: Mapping[int, AlignedClip] = field(default_factory=dict)
    # True if the model speaks with the durations that its alignments predict.
    predicts_durations: bool = False
    leak: float | None = None
    embedding: EmbeddingResult | None = None


class Subject(ABC):
    """A model whose use of text the monitor can measure. All ranks make each call, and get the same result."""

    reference: ReferenceAligner | None
    # Each dataset's share of the training audio, by name.
    shares: Mapping[str, float]
    # True if a model without an aligner is given its text already spread over the frames.
    has_aligned_text = False

    @abstractmethod
    def transcripts(self) -> Sequence[Transcript]:
        """Return the validation clips' transcripts."""

    @abstractmethod
    def measure(self, negatives: Mapping[int, Negative]) -> Measured:
        """Measure the model on the validation clips, with their right texts and with these wrong ones."""

    @abstractmethod
    def speak(self) -> SpeechResult | None:
        """Speak some samples and compare them with their recordings. Return None if none are made this time."""

    @abstractmethod
    def on_first_rank(self, work: Callable[[], T]) -> T:
        """Run a function on the first rank, and return its result on every rank."""
