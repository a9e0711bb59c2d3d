"""A checkpoint that is written late holds the update at which it was asked for."""

import threading
from dataclasses import dataclass
from unittest import mock

import safetensors.numpy

from tests.harness.ranks import TOY, train_all
from tts_ds.runs.checkpoint import rank_file
from tts_ds.train.callbacks import Callback
from tts_ds.utils import host_memory


@dataclass
class SlowDisk(Callback):
    """Holds the first write back until the next update is done, and notes whether that update ever came."""

    spare_bytes: int = 0
    patience_seconds: float = 0.0

    def on_start(self):
        self.went_on, save_file = threading.Event(), safetensors.numpy.save_file

        def save_late(tensors, path, *metadata):
            note = self.trainer.run.path / "went on"
            if str(path).endswith(rank_file(0)) and not note.exists():
                note.write_text(str(self.went_on.wait(self.patience_seconds)))
            save_file(tensors, path, *metadata)

        self.patches = [
            mock.patch.object(safetensors.numpy, "save_file", save_late),
            mock.patch.object(host_memory, "spare_bytes", return_value=self.spare_bytes),
        ]
        for patch in self.patches:
            patch.start()

    def on_update_end(self, result):
        if self.trainer.update == 3:
            self.went_on.set()

    def close(self):
        for patch in self.patches:
            patch.stop()


def test_training_goes_on_only_beside_a_copy(tone_shards, tmp_path):
    keys = [TOY, f"data.path={tone_shards}", "checkpoint.every=2", "train.updates=8"]
    slow = [*keys, f"callbacks.slow.class={__name__}:SlowDisk"]
    # Neither outcome depends on the clock: the long wait ends with the event, and the event cannot come in the short.
    jobs = {
        "plain": keys,
        "copy": [*slow, f"callbacks.slow.spare_bytes={10**12}", "callbacks.slow.patience_seconds=120"],
        "no room": [*slow, "callbacks.slow.patience_seconds=0.5"],
    }
    runs = train_all(1, jobs, tmp_path)
    assert [(tmp_path / name / "went on").read_text() for name in ("copy", "no room")] == ["True", "False"]
    saved = {name: (run.folder.checkpoint(2) / rank_file(0)).read_bytes() for name, run in runs.items()}
    assert saved["copy"] == saved["no room"] == saved["plain"]


def test_a_limit_on_memory_leaves_nothing_to_spare(monkeypatch):
    monkeypatch.setattr(host_memory, "memory_limit", lambda: 2 * host_memory.peak_bytes())
    assert host_memory.spare_bytes(processes=2) <= 0
