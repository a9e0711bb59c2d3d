"""A run's progress, speed, and whether it is learning its text, read from the last lines of its logs."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tts_ds.evaluation.metrics import KINDS
from tts_ds.evaluation.trend import Evaluation
from tts_ds.monitor.results import Gap, Verdict
from tts_ds.report import files
from tts_ds.runs.branch import Parent
from tts_ds.runs.folder import RunFolder
from tts_ds.utils.console import clock, printable

_RECENT_UPDATES, _SLOW_UPDATES = 200, 5
_ASKED, _TRAINED = "share_asked/", "share_trained/"
_NOT_PROBED = {
    "vocoder": "A vocoder reads no text, so the monitor gives it no verdict.",
    "distill": "A distilled model reads as its teacher does, so the monitor gives it no verdict.",
}
_MONITOR_OFF = Verdict(
    summary="The monitor is off, so the text is not probed.", advice="Resume the run with monitor.enabled=true."
)


@dataclass(frozen=True)
class SlowestRank:
    """The rank that was slowest most often, and by what fraction it then exceeded the ranks' mean time."""

    rank: int
    share_of_updates: float
    excess: float

    def __str__(self) -> str:
        return f"rank {self.rank} in {self.share_of_updates:.0%} of updates, by {self.excess:.0%}"


@dataclass(frozen=True)
class AudioShare:
    """A source's or a language's fraction of the audio: as the recipe asks, and as actually trained on."""

    asked: float
    trained: float


@dataclass(frozen=True)
class Status:
    """The state of a run, as `status --json` prints it. A field that is not known yet is None.

    docs/reference/files-and-metrics.md explains each field.
    """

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
    audio_hours_per_hour: float | None
    peak_share: float | None
    data_wait_share: float | None
    padding_share: float | None
    peak_memory_gigabytes: float | None
    slowest_rank: SlowestRank | None
    seconds_left: float | None
    seconds_since_update: float | None
    checkpoint: str | None
    evaluation: Evaluation | None
    best_checkpoint: str | None
    getting_worse: bool
    validation_loss: float | None
    learning_rate: float | None
    skipped_updates: int
    slow_node: str | None
    parent: Parent | None
    diverged: bool
    diverged_since: int | None
    last_good_checkpoint: str | None
    # Keyed by source/NAME and language/TAG. It is empty for a run with a single source.
    shares: dict[str, AudioShare]

    def divergence(self) -> str | None:
        """Return a message that says when the run diverged and how to recover, or None if it has not diverged."""
        if not self.diverged:
            return None
        found = f"Since update {self.diverged_since:,} the run has diverged: its loss has risen far, or is not finite."
        if not self.last_good_checkpoint:
            return f"{found} It has no good checkpoint. Start a new run.dir with a lower optimizer.learning_rate."
        return (
            f"{found} Its last good checkpoint is {self.last_good_checkpoint}, and is kept. Go on from it with "
            "run.branch_from, a new run.dir, and a lower optimizer.learning_rate."
        )

    def facts(self) -> dict[str, str]:
        """Return the run's main figures as readable text, by label. Unknown figures are left out."""
        facts = {"progress": f"update {self.update:,} of {self.updates:,} ({100 * self.update // self.updates}%)"}
        if self.text_gap:
            facts["text gap"] = f"{self.text_gap} at update {self.probed_at:,}"
        if last := self.evaluation:
            figure = last.figures[last.best_by].in_words(last.best_by)
            facts["evaluation"] = f"{KINDS[last.best_by].title} {figure} at update {last.update:,}"
            facts["best"] = last.best_in_words()
            if last.stopped_early and last.update == self.update:
                facts["progress"] += ", stopped early"
        if self.update:
            facts["loss"] = "not finite" if self.loss is None else f"{self.loss:.4f}"
        if self.validation_loss is not None:
            facts["validation"] = f"{self.validation_loss:.4f}"
        if self.skipped_updates:
            facts["skipped"] = f"{self.skipped_updates:,} updates"
        if self.seconds_per_update:
            facts["speed"] = f"{self.seconds_per_update:.3g} s an update, {self.audio_hours_per_hour:,.0f} h of audio/h"
        if self.peak_share is not None:
            facts["MFU"] = f"{self.peak_share:.1%} of peak"
        if self.data_wait_share is not None:
            facts["data wait"] = f"{self.data_wait_share:.1%} of the time"
        if self.padding_share is not None:
            facts["padding"] = f"{self.padding_share:.1%} of frames"
        if self.peak_memory_gigabytes:
            facts["memory"] = f"{self.peak_memory_gigabytes:.1f} GB a rank at most"
        if self.slowest_rank:
            facts["slowest"] = str(self.slowest_rank) + (f"; {self.slow_node} is slow" if self.slow_node else "")
        if self.seconds_left:
            facts["time left"] = clock(self.seconds_left)
        return facts


def read_status(run: RunFolder) -> Status:
    """Read a run's status from its folder. The run may still be training."""
    with files.explaining_failures(run):
        recipe = files.recipe_of(run)
        recent = files.last_lines(run.metrics, _RECENT_UPDATES)
        probe = next((files.probe_of(line, run.monitor) for line in files.last_lines(run.monitor, 1)), None)
        evaluations = [files.evaluation_of(line, run.evaluations) for line in files.last_lines(run.evaluations, 1)]
        age = max(0.0, time.time() - run.metrics.stat().st_mtime) if recent else None
        saved, parent = run.saved(), Parent.recorded_in(run)
        skipped = files.last_number(run.metrics, "skipped_total")
        # Without validation, the search would read the whole file in vain.
        is_validated = recipe.get("train.held_out_every") != 0
        validation_loss = files.last_number(run.metrics, "held_out_loss") if is_validated else None
    last: dict[str, Any] = recent[-1] if recent else {"update": parent.update if parent else 0}
    if probe:
        verdict = probe.verdict
    elif recipe.get("model.family") in _NOT_PROBED and not recipe.get("monitor.enabled"):
        verdict = Verdict(summary=_NOT_PROBED[recipe["model.family"]], advice="Judge it with `tts-ds eval`.")
    elif recipe.get("monitor.enabled", True):
        verdict = Verdict()
    else:
        verdict = _MONITOR_OFF
    evaluation = evaluations[-1] if evaluations else None
    best = run.checkpoint(evaluation.best_update) if evaluation else None
    has_stopped = evaluation and evaluation.stopped_early and evaluation.update == last["update"]
    updates_left = 0 if has_stopped else max(0, recipe["train.updates"] - last["update"])
    seconds, waited = _mean(recent, "seconds"), _mean(recent, "data_wait_seconds")
    diverged_since = int(files.number(last, "diverged_since") or 0)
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
        audio_hours_per_hour=(_mean(recent, "audio_seconds") or 0) / seconds if seconds else None,
        peak_share=_mean(recent, "peak_share", weight="seconds"),
        data_wait_share=waited / seconds if seconds and waited is not None else None,
        padding_share=_mean(recent, "padding_share"),
        peak_memory_gigabytes=files.number(last, "peak_memory_gigabytes"),
        slowest_rank=_slowest_rank(recent),
        seconds_left=seconds * updates_left if seconds else None,
        seconds_since_update=age,
        checkpoint=str(saved[-1]) if saved else None,
        evaluation=evaluation,
        best_checkpoint=str(best) if best in saved else None,
        getting_worse=bool(evaluation and evaluation.worse_since),
        validation_loss=validation_loss,
        learning_rate=files.number(last, "learning_rate"),
        skipped_updates=int(skipped or 0),
        slow_node=next((str(line["slow_node"]) for line in recent[-_SLOW_UPDATES:] if "slow_node" in line), None),
        parent=parent,
        diverged=bool(diverged_since),
        diverged_since=diverged_since or None,
        last_good_checkpoint=_last_good(run, parent, int(files.number(last, "last_good_update") or 0)),
        shares=_shares(recent),
    )


def _shares(recent: Sequence[Mapping[str, Any]]) -> dict[str, AudioShare]:
    """Return each source's and language's share of the audio, as last logged since the run's data changed."""
    for line in reversed(recent):
        names = [key.removeprefix(_ASKED) for key in line if key.startswith(_ASKED)]
        if names or "data_change" in line:
            return {
                name: AudioShare(files.number(line, _ASKED + name) or 0.0, files.number(line, _TRAINED + name) or 0.0)
                for name in names
            }
    return {}


def _last_good(run: RunFolder, parent: Parent | None, update: int) -> str | None:
    """Return the path of this update's checkpoint, in the run or in the run that it branched from, if it exists."""
    paths = [run.checkpoint(update)]
    if parent and update <= parent.update:
        paths.append(parent.run.checkpoint(update))
    return next((str(path) for path in paths if path.is_dir()), None)


def headline(status: Status) -> str:
    """Return in one line whether a run is learning its text, with any cause and the update since which it has held."""
    cause = f" ({status.cause})" if status.cause else ""
    since = f" since update {status.since:,}" if status.since else ""
    return printable(f"{status.verdict}{cause}{since}. {status.summary}", None)


def describe(status: Status) -> str:
    """Return what `tts-ds status` prints for one run."""
    rows = {"run": status.run}
    if status.parent:
        rows["branch of"] = status.parent.checkpoint
    if status.diverged:
        rows["diverged"] = f"since update {status.diverged_since:,}"
    rows |= {"verdict": headline(status), **status.facts()}
    if status.seconds_since_update is not None:
        rows["last update"] = f"{clock(status.seconds_since_update)} ago"
    rows["checkpoint"] = status.checkpoint or "none yet"
    if status.best_checkpoint:
        rows["best"] += f", in {status.best_checkpoint}"
    lines = [f"{name + ':':<13}{value}" for name, value in rows.items()]
    if status.shares:
        lines += ["", "Shares of the audio:"]
        for name, share in status.shares.items():
            lines.append(f"  {name.replace('/', ' ', 1)}: {share.asked:.1%} asked, {share.trained:.1%} trained")
    if divergence := status.divergence():
        lines += ["", divergence]
    if status.evaluation and (warning := status.evaluation.warning()):
        lines += ["", warning]
    if status.evidence:
        lines += ["", "Evidence:", *(f"  - {line}" for line in status.evidence)]
    if status.advice and not status.diverged:
        lines += ["", f"What to do: {status.advice}"]
    return "\n".join(printable(line, None) for line in lines)


def _mean(lines: Sequence[Mapping[str, Any]], key: str, weight: str | None = None) -> float | None:
    """Return a metric's mean over the lines that have it, optionally weighted by the metric named `weight`."""
    pairs = [(files.number(line, key), files.number(line, weight) if weight else 1) for line in lines]
    known = [(value, size) for value, size in pairs if value is not None and size and size > 0]
    return sum(value * size for value, size in known) / sum(size for _, size in known) if known else None


def _slowest_rank(recent: Sequence[Mapping[str, Any]]) -> SlowestRank | None:
    # A resume on another number of ranks numbers them anew.
    lines = [
        line
        for line in recent
        if line.get("ranks") == recent[-1].get("ranks") != 1 and isinstance(line.get("slowest_rank"), int)
    ]
    if not lines:
        return None
    rank, times = Counter(line["slowest_rank"] for line in lines).most_common(1)[0]
    excess = _mean([line for line in lines if line["slowest_rank"] == rank], "slowest_rank_excess")
    return SlowestRank(rank, times / len(lines), excess or 0.0)
