"""The flags of `encode`. This file loads without torch."""

import argparse
from dataclasses import dataclass

from tts_ds.distributed.launcher import add_device, add_part
from tts_ds.errors import UserError

DEFAULT_CODEBOOKS = 8


@dataclass(frozen=True)
class Options:
    """The value of each flag of `encode`, which `add_options` describes."""

    shards: str
    codec: str
    codebooks: int | None = None
    batch_seconds: float | None = None
    part: str | None = None
    device: str = "auto"
    json: bool = False

    def __post_init__(self) -> None:
        for flag, value in (("--codebooks", self.codebooks), ("--batch-seconds", self.batch_seconds)):
            if value is not None and not 0 < value < float("inf"):
                raise UserError(f"{flag} is {value}. Give a number above 0.")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", metavar="SHARDS", help="a folder that `prepare` wrote, or its URL in an object store")
    add("--codec", required=True, metavar="NAME", help="the codec: a hub name, a folder, or package.module:Class")
    add(
        "--codebooks",
        type=int,
        metavar="N",
        help=f"the number of codebooks to store (default: at most {DEFAULT_CODEBOOKS})",
    )
    add(
        "--batch-seconds",
        type=float,
        metavar="S",
        help="seconds of audio in one batch (default: 240 on a GPU, and 4 for each thread on a CPU)",
    )
    add_part(parser)
    add_device(parser)
    add("--json", action="store_true", help="print the summary as one JSON object")
