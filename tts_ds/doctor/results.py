"""What an examination finds. `Findings.to_dict` is the JSON that the command prints."""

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
    value: float
    basis: Literal["measured", "estimated"]


@dataclass(frozen=True)
class Finding:
    check: str
    message: str  # the cause, then the fix


@dataclass(frozen=True)
class Forecast:
    """A way to run the recipe, and what it would cost. Memory is one rank's."""

    keys: list[str]
    micro_batches: float
    memory_gigabytes: Estimate
    host_gigabytes: Estimate | None  # beside a GPU
    update_seconds: Estimate | None
    hours: Estimate | None
    # The least and the most that the two may come to.
    update_seconds_range: tuple[float, float] | None = None
    hours_range: tuple[float, float] | None = None
    # Seconds of an update for compute, host, network, loader and storage, each by itself, and the longest of them.
    parts: dict[str, float] = field(default_factory=dict)
    bottleneck: str | None = None


@dataclass
class Findings:
    # What each check saw. One that could not be made is absent.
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
        self.measurements += [measurement] * (measurement not in self.measurements)

    def assume(self, assumption: str) -> None:
        self.assumptions += [assumption] * (assumption not in self.assumptions)

    def attempt(self, check: str, work: Callable[[], T]) -> T | None:
        """The result of `work`, or None and a problem."""
        try:
            return work()
        except ExplainedError as error:
            self.problem(check, str(error))
            return None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def size_text(gigabytes: float) -> str:
    if gigabytes < 0.1:
        return f"{gigabytes * 1000:.3g} MB"
    return f"{gigabytes:.3g} GB" if gigabytes < 100 else f"{gigabytes:,.0f} GB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
