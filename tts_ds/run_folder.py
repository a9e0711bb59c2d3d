"""Where a run keeps its files.

RUN/
  run.json                      format version, and the recipe of the latest start with every key
  metrics.jsonl                 a line for each update
  monitor.jsonl                 a line for each probe; see monitor/reading.py
  samples/update-00001000/      speech and pictures from that probe
  checkpoints/update-00001000/  see checkpoint.py
"""

import re
from pathlib import Path

from tts_ds.storage import user_path

FORMAT_VERSION = 1
_CHECKPOINT_NAME = re.compile(r"update-\d{8,}")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.description = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.monitor = self.path / "monitor.jsonl"
        self.samples = self.path / "samples"
        self.checkpoints = self.path / "checkpoints"

    def checkpoint(self, update: int) -> Path:
        return self.checkpoints / f"update-{update:08d}"

    def saved(self) -> list[Path]:
        """The finished checkpoints, oldest first."""
        found = [path for path in self.checkpoints.glob("update-*") if _CHECKPOINT_NAME.fullmatch(path.name)]
        return sorted(found, key=lambda path: (len(path.name), path.name))
