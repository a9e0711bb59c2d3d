"""The results of `doctor`. `Findings.to_dict` is the JSON that the command prints."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from tts_ds.errors import ExplainedError

T = TypeVar("T")

CHECKS = (
    "install",
    "devices",
    "backend",
    "recipe",
    "shards",
    "tokenizer",
    "batch",
    "update",
    "memory",
    "speed",
    "disk",
)


@dataclass(frozen=True)
class Estimate:
    """A figure, marked as measured or as estimated."""

    value: float
    basis: Literal["measured", "estimated"]


@dataclass(frozen=True)
class Finding:
    """A problem or a warning, with the name of the check that found it."""

    check: str
    message: str  # the cause, then the fix


@dataclass(frozen=True)
class Forecast:
    """The keys of one way to run the recipe, with the time and the memory of a rank that it would cost."""

    keys: list[str]
    micro_batches: float
    memory_gigabytes: Estimate
    host_gigabytes: Estimate | None  # the host's memory, for a rank that trains on a GPU
    update_seconds: Estimate | None
    hours: Estimate | None
    # The lowest and the highest that `update_seconds` and `hours` may be.
    update_seconds_range: tuple[float, float] | None = None
    hours_range: tuple[float, float] | None = None
    # The seconds of an update for compute, host, network, loader and storage, each by itself.
    parts: dict[str, float] = field(default_factory=dict)
    # The name of the longest part.
    bottleneck: str | None = None
    # The run's hours on all GPUs together.
    gpu_hours: Estimate | None = None
    # The fraction of an update in which a device waits, for anything.
    idle_share: float | None = None


@dataclass
class Findings:
    """Everything that `doctor` has found so far: the result of each check, the problems, and the forecasts."""

    # A line about what each check saw. A check that could not be made is absent.
    checks: dict[str, str] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    target: str | None = None
    as_given: Forecast | None = None
    advised: Forecast | None = None
    checkpoint_gigabytes: Estimate | None = None
    disk_gigabytes: Estimate | None = None
    # How often the whole run goes through its most repeated source.
    epochs: float | None = None
    # What the estimates rest on.
    measurements: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

    def problem(self, check: str, message: str) -> None:
        # Two checks can stumble over one mistake.
        if all(known.message not in message for known in self.problems):
            self.problems.append(Finding(check, message))

    def warn(self, check: str, message: str) -> None:
        self.warnings.append(Finding(check, message))

    def measure(self, measurement: str) -> None:
        """Note a measurement that the estimates rest on, once."""
        if measurement not in self.measurements:
            self.measurements.append(measurement)

    def assume(self, assumption: str) -> None:
        """Note an assumption that the estimates rest on, once."""
        if assumption not in self.assumptions:
            self.assumptions.append(assumption)

    def attempt(self, check: str, work: Callable[[], T]) -> T | None:
        """Return the result of `work`. If it raises an explained error, note that as a problem and return None."""
        try:
            return work()
        except ExplainedError as error:
            self.problem(check, str(error))
            return None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def size_text(gigabytes: float) -> str:
    """Return a size in MB or GB, rounded for people to read."""
    if gigabytes < 0.1:
        return f"{gigabytes * 1000:.3g} MB"
    return f"{gigabytes:.3g} GB" if gigabytes < 100 else f"{gigabytes:,.0f} GB"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, which is in the plural unless the number is 1."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
