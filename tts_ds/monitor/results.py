"""The monitor's measurements of whether a model uses its text, and its verdict. Each is a line of RUN/monitor.jsonl."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from tts_ds.config import flatten

# Format 1 has no durations, speech, needed_updates or wins.
FORMAT_VERSION = 2
# The noise level that verdicts rest on comes first. At low noise the target is visible, and text matters little.
NOISE_LEVELS = (0.9, 0.6, 0.3)
VERDICT_LEVELS = {"not_learning": -1, "too_early": 0, "learning": 1}


@dataclass(frozen=True)
class Gap:
    """The rise in a loss, as a fraction of that loss, when clips are given other clips' texts."""

    value: float
    error: float  # the standard error over clips
    clips: int

    @property
    def at_least(self) -> float:
        """A lower bound on the loss's relative rise under wrong texts: three standard errors below it."""
        return self.value - 3 * self.error

    @property
    def at_most(self) -> float:
        """An upper bound on the loss's relative rise under wrong texts: two standard errors above it."""
        return self.value + 2 * self.error

    def __str__(self) -> str:
        return f"{self.value:.1%} ± {self.error:.1%}"


@dataclass(frozen=True)
class Group:
    """How much wrong texts raise the loss on the clips of one dataset, language or top-level folder of a corpus."""

    share: float  # the group's rough share of the training audio
    gap: Gap
    aligner_gap: Gap


@dataclass(frozen=True)
class AlignerResult:
    """The figures that show whether an aligner tells right texts from wrong ones, and whether its paths are sound."""

    # The model's own aligner, or the small one that the monitor trains.
    owner: Literal["model", "monitor"]
    updates: int
    gap: Gap
    # Mean absolute errors in frames a token. The baseline gives every token the mean duration.
    duration_error: float
    duration_baseline: float
    # Signs of a collapsed path: tokens that get a single frame, and frames that go to a clip's longest token.
    squeezed_tokens: float
    longest_token_share: float
    # After this many updates, an aligner that has found nothing is evidence against the data.
    needed_updates: int = 300
    # How often a clip's own text fits better than a wrong one. Unlike the gap, it is not swayed by a few odd clips.
    wins: float = 0.5


@dataclass(frozen=True)
class DurationResult:
    """A comparison of the durations that a model would speak with and those that its aligner finds."""

    ratio: float  # the predicted durations' sum over the aligner's
    correlation: float


@dataclass(frozen=True)
class SpeechResult:
    """A comparison of the monitor's spoken samples with the recordings of the same texts."""

    level: float  # the samples' loudness in dB, relative to the recordings'
    contrast: float  # how much their spectrum varies over time, relative to the recordings'; low for silence or noise


@dataclass(frozen=True)
class EmbeddingResult:
    """Signs of whether the model's table of token embeddings is being trained."""

    gradient: float  # the norm of recent gradients, without the largest row
    drift: float  # the distance from the initial table, as a fraction of its norm
    effective_rank: float
    spread: float  # the rows' distance from their mean, as a fraction of their norm; near 0 if they have collapsed
    unknown_share: float  # the share of the corpus's symbols, spaces aside, that the tokenizer lacks
    is_frozen: bool = False


@dataclass(frozen=True)
class ProbeResult:
    """Everything that the monitor measured at one update about whether a model uses its text."""

    gap: Gap  # with the live weights, at the first noise level
    ema_gap: Gap  # with the averaged weights
    gap_by_noise: dict[str, Gap]
    # Keyed "source NAME", "language NAME" or "folder NAME". Empty where the corpus is all of one kind.
    groups: dict[str, Group]
    # True if any clip's loss changed at all with its text.
    text_has_effect: bool
    # The relative change of the predictions when hidden frames are altered. None if the family hides none.
    leak: float | None
    # True if the model has an aligner, or is given its text already spread over the frames.
    model_aligns: bool
    # The aligner and the embedding can be None only in a user's own training loop.
    aligner: AlignerResult | None
    embedding: EmbeddingResult | None
    durations: DurationResult | None = None
    speech: SpeechResult | None = None


@dataclass(frozen=True)
class Verdict:
    """The monitor's conclusion on whether a model is learning its text, with the evidence and advice."""

    state: Literal["learning", "too_early", "not_learning"] = "too_early"
    # A key of causes.CAUSES. Set when the state is `not_learning`.
    cause: str | None = None
    summary: str = "The text has not been probed yet."
    advice: str = ""
    evidence: tuple[str, ...] = ()
    # The update at which this state and cause were first given.
    since: int = 0
    # The number of probes in a row that have looked like a failure. It takes two to declare one.
    strikes: int = 0
    # True once the samples have been like speech. Only then can they be said to fade.
    has_spoken: bool = False


@dataclass(frozen=True)
class Probe:
    """The monitor's measurements at one update, and its verdict on whether the model is learning its text."""

    update: int
    verdict: Verdict = field(default_factory=Verdict)
    # None where nothing could be measured; the verdict says why.
    reading: ProbeResult | None = None
    version: int = FORMAT_VERSION

    def to_line(self) -> dict[str, Any]:
        """Return the monitor's measurements and verdict as the plain values of their line in monitor.jsonl."""
        return dataclasses.asdict(self)

    @property
    def metrics(self) -> dict[str, float]:
        """The monitor's measurements at this update for a logger, under the names that they have in W&B."""
        found = {"verdict_level": VERDICT_LEVELS[self.verdict.state], **flatten(self.to_line()["reading"] or {})}
        return {f"monitor/{name}": float(value) for name, value in found.items() if isinstance(value, int | float)}
