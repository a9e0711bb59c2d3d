"""Stores the text embedding that a run began with, as its base model may be gone when the run resumes."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from tts_ds.distributed.world import World
from tts_ds.utils.files import write_atomically

FORMAT_VERSION = 1


def kept_embedding(path: Path, world: World, at_the_start: Tensor | None, present: Tensor) -> Tensor:
    """Return the text embedding that the run began with, and store it if that is not yet done.

    All ranks call this together. `at_the_start` is known only until the run first resumes.
    """
    # A run that stopped before its first probe, or of which only a checkpoint was copied, counts from here.
    table = present if at_the_start is None else at_the_start

    def keep() -> Tensor:
        if at_the_start is None:
            with suppress(OSError, SafetensorError, KeyError):
                return load_file(path)["table"]
        write_atomically(path, save({"table": table}, {"version": str(FORMAT_VERSION)}))
        return table

    kept = world.try_on_all(f"Keeping {path}", lambda: keep() if world.is_main else None)
    return kept[0] if kept and kept[0] is not None else table
