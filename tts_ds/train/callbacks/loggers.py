"""Writes the run's logs, and shows its progress: as a bar on a terminal, and otherwise as a line now and then."""

import dataclasses
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from tts_ds.runs import jsonl
from tts_ds.train.callbacks.base import Logger, UpdateResult
from tts_ds.train.schedule import outlook
from tts_ds.utils.console import clock, log

_SECONDS_BETWEEN_LINES = 15
_GROUPS_SHOWN = 12
_NOTABLE_WAIT = 0.02


class JsonlLogger(Logger):
    """Appends each update to metrics.jsonl, the monitor's results to monitor.jsonl, and evaluations to eval.jsonl."""

    def __init__(self, data_changes: Sequence[Mapping[str, Any]]) -> None:
        self._changes = {change["update"]: {"data_change": change["differences"]} for change in data_changes}

    def log(self, result: UpdateResult) -> None:
        run = self.trainer.run
        try:
            if result.probe:
                jsonl.append_line(run.monitor, result.probe.to_line())
            if result.evaluation:
                jsonl.append_line(run.evaluations, dataclasses.asdict(result.evaluation))
        finally:
            # Last, so that whoever follows this file finds the others written.
            jsonl.append_line(run.metrics, result.metrics | self._changes.get(self.trainer.update, {}))


class ProgressLogger(Logger):
    """Prints the run's progress, its validation losses and its evaluations."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._recent: deque[Mapping[str, Any]] = deque(maxlen=200)
        self._last_line_at = -float("inf")

    def on_phase_start(self) -> None:
        module, update = self.trainer.module, self.trainer.update
        if update in module.updates:
            self.trainer.world.info(
                f"rate:       {outlook(module.recipe.optimizer, module.rate, update, module.updates)}"
            )

    def log(self, result: UpdateResult) -> None:
        update, last, line = self.trainer.update, self.trainer.last_update, result.metrics
        self._recent.append(line)
        if sys.stderr.isatty():
            self._bar = self._bar or tqdm(total=last, initial=update - 1, bar_format="{bar:20} {desc}")
            self._bar.set_description_str(self._describe(line), refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line_at >= _SECONDS_BETWEEN_LINES or update == last:
            log.info(self._describe(line))
            self._last_line_at = time.monotonic()
        if "held_out_loss" in line:
            groups = [
                f"{key.split('/', 2)[2]} {value:.4f}" for key, value in line.items() if key.startswith("held_out_loss/")
            ]
            by_group = f" ({', '.join(groups[:_GROUPS_SHOWN])})" if groups else ""
            log.info(f"update {update}: validation loss {line['held_out_loss']:.4f}{by_group}")
        if evaluation := result.evaluation:
            metrics = ", ".join(f"{name} {metric.in_words(name)}" for name, metric in evaluation.figures.items())
            log.info(f"update {update}: {metrics}. Best: {evaluation.best_in_words()}")
            if warning := evaluation.warning():
                log.warning(warning)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _describe(self, line: Mapping[str, Any]) -> str:
        """Return the line of progress, with the speed and the time left averaged over the recent updates."""
        seconds, last = sum(recent["seconds"] for recent in self._recent), self.trainer.last_update
        speed = sum(recent["audio_seconds"] for recent in self._recent) / seconds
        left = clock(seconds / len(self._recent) * (last - line["update"]))
        parts = [f"update {line['update']}/{last}", f"loss {line['loss']:.4f}", f"{speed:.0f} h of audio/h"]
        if line["peak_share"] is not None:
            busy = sum((recent["peak_share"] or 0) * recent["seconds"] for recent in self._recent)
            parts.append(f"MFU {busy / seconds:.0%}")
        waited = sum(recent["data_wait_seconds"] for recent in self._recent) / seconds
        if waited >= _NOTABLE_WAIT:
            parts.append(f"{waited:.0%} waiting for data")
        return "  ".join([*parts, f"{line['peak_memory_gigabytes']:.1f} GB", f"{left} left"])
