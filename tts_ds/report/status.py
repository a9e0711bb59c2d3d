"""Where a run stands, from the ends of its files."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tts_ds.console import clock
from tts_ds.monitor.reading import Gap, Verdict
from tts_ds.report import files
from tts_ds.run_folder import RunFolder

_RECENT_UPDATES = 200
_MONITOR_OFF = Verdict(
    summary="The monitor is off, so the text is not probed.", advice="Resume the run with monitor.enabled=true."
)


@dataclass(frozen=True)
class Status:
    """The fields of `status --json`, which docs/report.md explains. None is what is not known yet."""

    run: str
    update: int
    updates: int
    verdict: str
    cause: str | None
    summary: str
    evidence: tuple[str, ...]
    advice: str
    since: int | None
    probed_at: int | None
    text_gap: Gap | None
    phase: str | None
    loss: float | None
    seconds_per_update: float | None
    times_real_time: float | None
    seconds_left: float | None
    seconds_since_update: float | None
    checkpoint: str | None

    def facts(self) -> dict[str, str]:
        """The figures that are known, in words."""
        facts = {"progress": f"update {self.update:,} of {self.updates:,} ({100 * self.update // self.updates}%)"}
        if self.text_gap:
            facts["text gap"] = f"{self.text_gap} at update {self.probed_at:,}"
        if self.update:
            facts["loss"] = "not finite" if self.loss is None else f"{self.loss:.4f}"
        if self.seconds_per_update:
            facts["speed"] = f"{self.seconds_per_update:.3g} s an update, {self.times_real_time:,.0f}x real time"
        if self.seconds_left:
            facts["time left"] = clock(self.seconds_left)
        return facts


def read_status(run: RunFolder) -> Status:
    with files.explaining_failures(run):
        recipe = files.recipe_of(run)
        recent = files.last_lines(run.metrics, _RECENT_UPDATES)
        probe = next((files.probe_of(line, run.monitor) for line in files.last_lines(run.monitor, 1)), None)
        age = max(0.0, time.time() - run.metrics.stat().st_mtime) if recent else None
        saved = run.saved()
    last: dict[str, Any] = recent[-1] if recent else {"update": 0}
    verdict = probe.verdict if probe else Verdict() if recipe.get("monitor.enabled", True) else _MONITOR_OFF
    seconds = _mean(recent, "seconds")
    return Status(
        run=str(run.path),
        update=last["update"],
        updates=recipe["train.updates"],
        verdict=verdict.state,
        cause=verdict.cause,
        summary=verdict.summary,
        evidence=verdict.evidence,
        advice=verdict.advice,
        since=verdict.since or None,
        probed_at=probe.update if probe else None,
        text_gap=probe.reading.gap if probe and probe.reading else None,
        phase=last.get("phase"),
        loss=files.number(last, "loss"),
        seconds_per_update=seconds or None,
        times_real_time=_mean(recent, "audio_seconds") / seconds if seconds else None,
        seconds_left=seconds * max(0, recipe["train.updates"] - last["update"]) if seconds else None,
        seconds_since_update=age,
        checkpoint=str(saved[-1]) if saved else None,
    )


def headline(status: Status) -> str:
    cause = f" ({status.cause})" if status.cause else ""
    since = f" since update {status.since:,}" if status.since else ""
    return _printable(f"{status.verdict}{cause}{since}. {status.summary}")


def describe(status: Status) -> str:
    rows = {"run": status.run, "verdict": headline(status), **status.facts()}
    if status.seconds_since_update is not None:
        rows["last update"] = f"{clock(status.seconds_since_update)} ago"
    rows["checkpoint"] = status.checkpoint or "none yet"
    lines = [f"{name + ':':<13}{value}" for name, value in rows.items()]
    if status.evidence:
        lines += ["", "Evidence:", *(f"  - {line}" for line in status.evidence)]
    if status.advice:
        lines += ["", f"What to do: {status.advice}"]
    return "\n".join(map(_printable, lines))


def _mean(lines: Sequence[Mapping[str, Any]], key: str) -> float:
    values = [value for line in lines if (value := files.number(line, key)) is not None]
    return sum(values) / len(values) if values else 0.0


def _printable(line: str) -> str:
    """The names of a corpus's folders reach the verdict, and must not steer a terminal."""
    return "".join(symbol if symbol.isprintable() else ascii(symbol)[1:-1] for symbol in line)
