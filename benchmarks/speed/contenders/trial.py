"""The settings and the records that all the contenders share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

RATE, HOP = 24_000, 256
LEARNING_RATE = 7.5e-5
# The published model, and half the batch that it gives to a GPU of 80 GB.
PUBLISHED_SIZE = {"width": 1024, "layers": 22, "text_width": 512, "update_frames": 19_200}
# The frames of one update of the published model, on all GPUs together.
PUBLISHED_BATCH_FRAMES = 307_200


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

    @property
    def update_seconds(self) -> float:
        return self.update_frames * HOP / RATE


@dataclass(frozen=True)
class Recording:
    path: str
    text: str
    seconds: float


@dataclass(frozen=True)
class Done:
    """The record of one update on one rank."""

    parameters: int
    frames: int
    loss: float
    # The operations of all ranks together. The peer does not count them.
    flops: float = math.nan
    waited_seconds: float = 0.0
    # A round takes every clip once.
    ends_round: bool = False
    # The host's time for clipping, the optimizer and the EMA.
    step_seconds: float = 0.0
    # The peer gives a record for each pass, and most of them only accumulate.
    ends_update: bool = True


def one_round(updates: Iterator[Done]) -> list[Done]:
    done = [next(updates)]
    while not done[-1].ends_round:
        done.append(next(updates))
    assert all(math.isfinite(update.loss) for update in done), "the model diverged"
    return done
