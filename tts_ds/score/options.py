"""The flags of `score`. This file loads without torch."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

from tts_ds.distributed.launcher import add_device, add_part
from tts_ds.errors import UserError


@dataclass(frozen=True)
class Options:
    """The value of each flag, which `add_options` describes."""

    shards: Sequence[str]
    test: Sequence[str] | None = None
    asr: str | None = None
    mos_model: str = "distillmos"
    part: str | None = None
    device: str = "auto"
    json: bool = False

    def __post_init__(self) -> None:
        if self.mos_model.lower() not in ("distillmos", "none"):
            raise UserError(f"--mos-model is {self.mos_model!r}. Give distillmos, or none.")

    @property
    def wants_mos(self) -> bool:
        return self.mos_model.lower() != "none"


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", metavar="SHARDS", help="prepared folders or their URLs: all that one run will mix")
    add("--test", action="append", metavar="SHARDS", help="a prepared test set, whose copies must not be trained on")
    add("--asr", metavar="MODEL", help="also measure each clip's word error rate, with this Whisper or CTC model")
    add(
        "--mos-model",
        default="distillmos",
        metavar="MODEL",
        help="the model for the scores `mos` and `quality`, or none to leave them out and save most of the time "
        "(default: distillmos)",
    )
    add_part(parser)
    add_device(parser)
    add("--json", action="store_true", help="print one JSON object, with the duplicates and the scores of every clip")
