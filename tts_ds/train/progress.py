"""Progress and time left: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from tts_ds import console
from tts_ds.evaluation.trend import Evaluation

_SECONDS_BETWEEN_LINES = 15
_NOTABLE_WAIT = 0.02


class Progress:
    def __init__(self, done: int, last: int) -> None:
        self._last = last
        on_terminal = sys.stderr.isatty()
        self._bar = tqdm(total=last, initial=done, bar_format="{bar:20} {desc}") if on_terminal else None
        self._recent: deque[Mapping[str, Any]] = deque(maxlen=200)
        self._last_line_at = -float("inf")

    def show(self, line: Mapping[str, Any], evaluation: Evaluation | None = None) -> None:
        self._recent.append(line)
        if self._bar is not None:
            self._bar.set_description_str(self._describe(line), refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line_at >= _SECONDS_BETWEEN_LINES or line["update"] == self._last:
            console.say(self._describe(line))
            self._last_line_at = time.monotonic()
        if "held_out_loss" in line:
            console.say(f"update {line['update']}: held-out loss {line['held_out_loss']:.4f}")
        if evaluation:
            figures = ", ".join(f"{name} {figure.in_words(name)}" for name, figure in evaluation.figures.items())
            console.say(f"update {line['update']}: {figures}. Best: {evaluation.best_in_words()}")
            if warning := evaluation.warning():
                console.warn(warning)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _describe(self, line: Mapping[str, Any]) -> str:
        seconds = sum(recent["seconds"] for recent in self._recent)
        speed = sum(recent["audio_seconds"] for recent in self._recent) / seconds
        left = console.clock(seconds / len(self._recent) * (self._last - line["update"]))
        parts = [f"update {line['update']}/{self._last}", f"loss {line['loss']:.4f}", f"{speed:.0f} h of audio/h"]
        if line["peak_share"] is not None:
            busy = sum((recent["peak_share"] or 0) * recent["seconds"] for recent in self._recent)
            parts.append(f"{busy / seconds:.0%} of peak")
        waited = sum(recent["data_wait_seconds"] for recent in self._recent) / seconds
        if waited >= _NOTABLE_WAIT:
            parts.append(f"{waited:.0%} waiting for data")
        return "  ".join([*parts, f"{line['peak_memory_gigabytes']:.1f} GB", f"{left} left"])
