"""What a probe measured, and the verdict on it. A line of RUN/monitor.jsonl is a `Probe`, as JSON."""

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
    """How much a loss rises, as a fraction of itself, when clips get other clips' texts."""

    value: float
    error: float  # the standard error over clips
    clips: int

    @property
    def at_least(self) -> float:
        return self.value - 3 * self.error

    @property
    def at_most(self) -> float:
        return self.value + 2 * self.error

    def __str__(self) -> str:
        return f"{self.value:.1%} ± {self.error:.1%}"


@dataclass(frozen=True)
class Group:
    """The clips of one source, language or top folder."""

    share: float  # of the training audio, roughly
    gap: Gap
    aligner_gap: Gap


@dataclass(frozen=True)
class AlignerResult:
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
    # After this many, an aligner that has found nothing is evidence against the data.
    needed_updates: int = 300
    # How often a clip's own text fits better than a wrong one. Unlike the gap, it is not swayed by a few odd clips.
    wins: float = 0.5


@dataclass(frozen=True)
class DurationResult:
    """The durations that a model would speak with, beside those that its aligner finds."""

    ratio: float  # of their sums
    correlation: float


@dataclass(frozen=True)
class SpeechResult:
    """The samples beside their recordings."""

    level: float  # in dB above them
    contrast: float  # how much their spectrum varies over time, as a fraction; near 0 for silence and for noise


@dataclass(frozen=True)
class EmbeddingResult:
    gradient: float  # the norm of recent gradients, without the largest row
    drift: float  # the distance from the initial table, as a fraction of its norm
    effective_rank: float
    spread: float  # the rows' distance from their mean, as a fraction of their norm; near 0 if they have collapsed
    unknown_share: float  # of the corpus's symbols, without spaces
    is_frozen: bool = False


@dataclass(frozen=True)
class ProbeResult:
    gap: Gap  # the live weights, at the first noise level
    ema_gap: Gap
    gap_by_noise: dict[str, Gap]
    # Keyed "source NAME", "language NAME" or "folder NAME". Empty where the corpus is all of one kind.
    groups: dict[str, Group]
    # Whether any clip's loss changed at all with its text.
    text_has_effect: bool
    # The relative change of the predictions when hidden frames are altered. None if the family hides none.
    leak: float | None
    model_aligns: bool
    # In a run of ours, these two are never None.
    aligner: AlignerResult | None
    embedding: EmbeddingResult | None
    durations: DurationResult | None = None
    speech: SpeechResult | None = None


@dataclass(frozen=True)
class Verdict:
    state: Literal["learning", "too_early", "not_learning"] = "too_early"
    # A key of causes.CAUSES. Set when the state is `not_learning`.
    cause: str | None = None
    summary: str = "The text has not been probed yet."
    advice: str = ""
    evidence: tuple[str, ...] = ()
    # The update at which this state and cause were first given.
    since: int = 0
    # Probes in a row that have looked like a failure. It takes two to call one.
    strikes: int = 0
    # Whether the samples have ever been like speech, without which they cannot fade.
    has_spoken: bool = False


@dataclass(frozen=True)
class Probe:
    update: int
    verdict: Verdict = field(default_factory=Verdict)
    # None where nothing could be measured; the verdict says why.
    reading: ProbeResult | None = None
    version: int = FORMAT_VERSION

    def to_line(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def metrics(self) -> dict[str, float]:
        """Numbers for a logger, under the names that the trainer gives them in W&B."""
        found = {"verdict_level": VERDICT_LEVELS[self.verdict.state], **flatten(self.to_line()["reading"] or {})}
        return {f"monitor/{name}": float(value) for name, value in found.items() if isinstance(value, int | float)}
