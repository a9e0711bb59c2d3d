"""What the contenders share."""

from dataclasses import dataclass
from pathlib import Path

RATE, HOP = 24_000, 256
LEARNING_RATE = 7.5e-5


@dataclass(frozen=True)
class Trial:
    work: Path
    width: int
    layers: int
    text_width: int
    # The most frames in an update, padding included.
    update_frames: int
    precision: str
    threads: int

    @property
    def heads(self) -> int:
        return self.width // 64


@dataclass(frozen=True)
class Recording:
    path: str
    text: str
    seconds: float
