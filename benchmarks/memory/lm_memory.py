"""Measures the peak memory of three ranks under ZeRO-3 in each stage of an lm run, against a whole fp32 model.

python -m benchmarks.memory.lm_memory [KEY=VALUE ...]

The model is lm-small with three times its layers, so that a whole copy stands out from the tables and the codec. The
kernel's high-water mark is reset before each stage. It needs Linux, and $TTS_DS_CORPORA.
"""

import math
import os
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.common.commits import ROOT, environment_for
from benchmarks.common.corpora import rows_of, shards_of
from tts_ds.cli import main as tts_ds
from tts_ds.data.prepare import PrepareOptions
from tts_ds.train.callbacks import Callback, UpdateResult
from tts_ds.utils.malloc import keep_no_freed_memory, return_freed_memory


def _megabytes(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


class Peaks(Callback):
    """A callback that makes the run validate, probe, speak and save one at a time, and logs the memory of each."""

    def on_update_end(self, result: UpdateResult) -> None:
        trainer, module = self.trainer, self.trainer.module
        if trainer.update != 1:
            return
        callbacks, (last, trainer.update) = trainer.callbacks, (1, trainer.last_update)

        def save() -> None:
            trainer.save()
            trainer.checkpointer.end_phase()

        def copy_whole() -> None:
            torch.ones(sum(map(math.prod, module.shapes.values())))

        stages = {
            "validation": lambda: callbacks["validation"].on_update_end(result),
            "a probe with samples": lambda: callbacks["monitor"].on_update_end(result),
            "a save": save,
            "a whole fp32 copy, to compare": copy_whole,
        }
        # Memory that an update has freed and the allocator has kept would hide a copy.
        keep_no_freed_memory()
        for name, stage in stages.items():
            return_freed_memory()
            Path("/proc/self/clear_refs").write_text("5")
            before = _megabytes("VmRSS")
            stage()
            rises = trainer.world.gather(_megabytes("VmHWM") - before)
            trainer.world.info(f"peak: {name} adds {', '.join(f'{rise:.0f}' for rise in rises)} MB")
        trainer.update, trainer.stop_reason = last, "Measured."


def main() -> int:
    # The ranks import this module, for its callback.
    os.environ.update(environment_for(ROOT))
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        shards = shards_of(rows_of("sentences", work)[:12], work, PrepareOptions(held_out=3, workers=1))
        keys = [f"data.path={shards}", f"run.dir={work}/run", "data.batch_seconds=9", "train.micro_batch_seconds=5"]
        keys += ["model.layout=depth", "model.pretrained=false", "model.architecture.num_hidden_layers=90"]
        keys += ["callbacks.tight.class=benchmarks.memory.no_spare_memory:NoSpareMemory"]
        keys += ["train.deepspeed=zero3", "train.updates=2"]
        keys += ["callbacks.peaks.class=benchmarks.memory.lm_memory:Peaks", *sys.argv[1:]]
        return tts_ds(["encode", str(shards), "--codec", "kyutai/mimi"]) or tts_ds(
            ["train", "lm-small", *keys, "--nproc=3"]
        )


if __name__ == "__main__":
    sys.exit(main())
