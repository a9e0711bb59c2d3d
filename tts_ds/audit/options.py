"""The flags of `tts-ds audit`. This module loads no torch, so that the command line can use it."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tts_ds.config.flags import add_precision
from tts_ds.distributed.launcher import add_device
from tts_ds.errors import UserError

# A clip needs three others to lend it their texts.
_FEWEST_CLIPS = 4


@dataclass(frozen=True)
class Options:
    """The flags of one `tts-ds audit` command. `add_options` describes each field."""

    run: Path
    shards: str | None = None
    clips: int | None = None
    above: float | None = None
    worst_percent: float | None = None
    json: bool = False
    device: Literal["auto", "cpu"] = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.clips is not None and self.clips < _FEWEST_CLIPS:
            raise UserError(f"--clips is {self.clips}. Set it to {_FEWEST_CLIPS} or more, such as 10000.")
        if self.above is not None and not (math.isfinite(self.above) and 0 <= self.above <= 2):
            raise UserError(f"--above is {self.above}. Set it to a score from 0 to 2, such as 0.95.")
        if self.worst_percent is not None and not 0 <= self.worst_percent <= 100:
            raise UserError(f"--worst-percent is {self.worst_percent}. Set it to a value from 0 to 100.")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run's folder, or one of its checkpoints")
    parser.add_argument("--shards", help="rank these shards instead of the run's own")
    parser.add_argument("--clips", type=int, metavar="N", help="rank a fixed random sample of N clips (default: all)")
    cut = parser.add_mutually_exclusive_group()
    cut.add_argument(
        "--above",
        type=float,
        metavar="SCORE",
        help="list the clips that score above this as suspects (default: halfway from the median score to 1)",
    )
    cut.add_argument(
        "--worst-percent", type=float, metavar="P", help="list the worst P percent of the clips as suspects"
    )
    add_device(parser)
    add_precision(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every ranked clip")
