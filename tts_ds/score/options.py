"""What `score` can be told. This file loads without torch."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

from tts_ds.distributed.launcher import add_device, add_part


@dataclass(frozen=True)
class Options:
    shards: Sequence[str]
    test: Sequence[str] | None = None
    asr: str | None = None
    part: str | None = None
    device: str = "auto"
    json: bool = False


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", metavar="SHARDS", help="folders that `prepare` wrote, or URLs; all that a run will mix")
    add("--test", action="append", metavar="SHARDS", help="a prepared test set, whose copies must not be trained on")
    add("--asr", metavar="MODEL", help="also measure each clip's word error rate, with this Whisper or CTC model")
    add_part(parser)
    add_device(parser)
    add("--json", action="store_true", help="print one JSON object, with every clip")
