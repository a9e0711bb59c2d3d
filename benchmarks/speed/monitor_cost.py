"""Estimates the time that the monitor adds to a recipe's run, from the cost of a probe and of an update.

    python -m benchmarks.speed.monitor_cost [RECIPE] [--work DIR]

Both are timed in one process, in CPU seconds, on real sentences. The update has a few clips, and is scaled by its
audio, without the optimizer's step. The probe has a 32nd of its clips and of its samples' steps, and is scaled by 32,
which counts its fixed costs 32 times.
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from benchmarks.common.corpora import rows_of, shards_of
from tts_ds.config.load import load_recipe
from tts_ds.data.format.index import Index
from tts_ds.data.loading.validation_set import write_validation_set
from tts_ds.data.prepare import PrepareOptions
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.distributed.rendezvous import join_world
from tts_ds.models import parse_model
from tts_ds.monitor.schedule import is_due
from tts_ds.train.callbacks import UpdateResult
from tts_ds.train.start.build import build_context
from tts_ds.train.step import TrainStep

SCALE, BATCH_SECONDS = 32, 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", nargs="?", default="flow-base")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    work, shipped = arguments.work or Path(tempfile.mkdtemp(prefix="monitor-cost-")), load_recipe(arguments.recipe)
    shards = shards_of(rows_of("sentences", work), work / "sentences", PrepareOptions(held_out=64, workers=1))
    steps = shipped.monitor.samples * parse_model(shipped.model)[1].steps // SCALE
    keys = [f"data.path={shards}", f"run.dir={tempfile.mkdtemp(dir=work)}", "train.compile=false", "eval.every=0"]
    keys += [f"data.batch_seconds={BATCH_SECONDS}", "data.group_seconds=1", "train.precision=fp32"]
    keys += [f"monitor.clips={shipped.monitor.clips // SCALE}", "monitor.samples=1", f"model.steps={steps}"]
    keys += ["model.backbone=dit"]
    with join_world() as world:
        context = build_context(load_recipe(arguments.recipe, keys), world)
        with closing(context.train_module(None)) as module:
            context.run.path.mkdir(exist_ok=True)
            write_validation_set(context.run.held_out, context.loader.reader, KeptOut.of([Index(shards)]))
            monitor = context.text_monitor()
            monitor.trainer = SimpleNamespace(world=world, module=module, update=1, last_update=1, stop_reason=None)
            share = context.loader.batch(1)
            step, start = TrainStep(module, share), time.process_time()
            step.forward_backward()
            update = (time.process_time() - start) * shipped.data.batch_seconds / share.seconds
            result, start = UpdateResult(share, step.optimize(), {}), time.process_time()
            monitor.on_update_end(result)
            assert result.probe.reading.speech
            probe = (time.process_time() - start) * SCALE
    probes = sum(map(is_due, range(1, shipped.train.updates + 1)))
    cost = probes * probe / (shipped.train.updates * update)
    print(json.dumps({"update_seconds": update, "probe_seconds": probe, "probes": probes, "share_of_run": cost}))


if __name__ == "__main__":
    main()
