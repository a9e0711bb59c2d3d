"""A callback that counts spikes of the loss, and stops the run after too many.

PYTHONPATH=examples tts-ds train flow-tiny data.path=shards run.dir=runs/first \
    callbacks.spikes.class=spike_callback:SpikeCounter callbacks.spikes.factor=2
"""

from dataclasses import dataclass

from tts_ds.config import bounded
from tts_ds.train.callbacks import Callback, UpdateResult


@dataclass
class SpikeCounter(Callback):
    # A dataclass's fields are recipe keys.
    factor: float = bounded(3.0, above=0)
    most_spikes: int = bounded(100, at_least=1)

    def __post_init__(self) -> None:
        self.average, self.spikes = 0.0, 0

    def on_update_end(self, result: UpdateResult) -> None:
        if result.metrics.get("skipped"):
            return
        loss = result.metrics["loss"]
        self.spikes += bool(self.average) and loss > self.factor * self.average
        self.average = 0.9 * self.average + 0.1 * loss if self.average else loss
        # It reaches metrics.jsonl, W&B and every other logger.
        result.metrics["spikes"] = self.spikes
        if self.spikes >= self.most_spikes:
            self.trainer.request_stop(f"Stopped after {self.spikes} spikes of the loss.")

    def state_dict(self) -> list[float]:
        return [self.average, self.spikes]

    def load_state_dict(self, state: list[float]) -> None:
        self.average, self.spikes = state[0], int(state[1])
