"""Chooses the number format that a run trains in."""

from collections.abc import Sequence

import torch

from tts_ds.distributed.world import World
from tts_ds.nn.precision import native_formats

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_precision(wanted: str, world: World, allowed: Sequence[str] = ("bf16", "fp16", "fp32")) -> str:
    """Return the precision to train in. For `auto`, that is the first allowed one that all ranks compute natively.

    If there is none, it is the last allowed one.
    """
    if wanted != "auto":
        return wanted
    native = world.gather(native_formats(world.device))
    return next((name for name in allowed if all(name in formats for formats in native)), allowed[-1])
