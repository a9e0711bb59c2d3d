"""A callback for the memory benchmarks, whose figures leave out the copy that a save makes when there is room."""

from tts_ds.train.callbacks import Callback
from tts_ds.train.checkpointing import save


class NoSpareMemory(Callback):
    """Makes every save write the weights where they lie, as it does on a machine that is short of memory."""

    def on_start(self) -> None:
        save.SPARE_MEMORY_SHARE = 0.0
