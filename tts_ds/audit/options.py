"""What an audit is asked to do. It loads no torch, so that the command line can use it."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tts_ds.config.flags import add_precision
from tts_ds.distributed.launcher import add_device
from tts_ds.errors import UserError


@dataclass(frozen=True)
class Options:
    run: Path
    shards: str | None = None
    above: float | None = None
    worst_percent: float | None = None
    json: bool = False
    device: Literal["auto", "cpu"] = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.above is not None and not (math.isfinite(self.above) and 0 <= self.above <= 2):
            raise UserError(f"--above is {self.above}. Set it to a score from 0 to 2, such as 0.95.")
        if self.worst_percent is not None and not 0 <= self.worst_percent <= 100:
            raise UserError(f"--worst-percent is {self.worst_percent}. Set it to a value from 0 to 100.")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run's folder, or one of its checkpoints")
    parser.add_argument("--shards", help="rank these shards instead of the run's own")
    cut = parser.add_mutually_exclusive_group()
    cut.add_argument(
        "--above",
        type=float,
        metavar="SCORE",
        help="suspect the clips that score higher (default: halfway from the median to 1, the score of a wrong text)",
    )
    cut.add_argument("--worst-percent", type=float, metavar="P", help="or suspect this percentage of all clips")
    add_device(parser)
    add_precision(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every clip")
