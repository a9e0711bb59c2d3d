"""A checkpoint that is written late holds the update at which it was asked for."""

import time

from tests.harness.ranks import TOY, train_all
from tts_ds.runs.checkpoint import rank_file
from tts_ds.train.callbacks import Callback
from tts_ds.utils import host_memory


class SlowDisk(Callback):
    """Holds the writer back, and notes whether training went on meanwhile."""

    steps = 0

    def before_optimizer_step(self, batch, flags):
        self.steps += 1
        if self.steps == 2:
            self.held = self.trainer.callbacks["checkpointer"].saver._thread.submit(time.sleep, 3)
        elif self.steps == 3:
            (self.trainer.run.path / ("waited" if self.held.done() else "went on")).touch()


def test_training_goes_on_only_beside_a_copy(tone_shards, tmp_path):
    keys = [TOY, f"data.path={tone_shards}", "checkpoint.every=2", "train.updates=8"]
    slow = [*keys, f"callbacks.slow.class={__name__}:SlowDisk"]
    runs = train_all(1, {"plain": keys, "copy": slow, "no room": [*slow, "checkpoint.spare_memory=0"]}, tmp_path)
    assert (tmp_path / "copy/went on").exists() and (tmp_path / "no room/waited").exists()
    saved = {name: (run.folder.checkpoint(2) / rank_file(0)).read_bytes() for name, run in runs.items()}
    assert saved["copy"] == saved["no room"] == saved["plain"]


def test_a_limit_on_memory_leaves_nothing_to_spare(monkeypatch):
    monkeypatch.setattr(host_memory, "memory_limit", lambda: 2 * host_memory.peak_bytes())
    assert host_memory.spare_bytes(processes=2) <= 0
