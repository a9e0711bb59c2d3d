"""Makes whole updates with the tts_ds trainer: from shards, through DeepSpeed, to the EMA."""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing

import torch

from benchmarks.speed.contenders.peak import measured_flops
from benchmarks.speed.contenders.trial import LEARNING_RATE, Done, Recording, Trial
from tts_ds.config.load import load_recipe
from tts_ds.data.loading.pinning import loader_for
from tts_ds.distributed.rendezvous import join_world
from tts_ds.train.engine.precision import DTYPES
from tts_ds.train.start.build import build_context
from tts_ds.train.step import TrainStep
from tts_ds.utils.gpus import known_teraflops


def updates(trial: Trial, batches: list[list[Recording]], recipe: str, *overrides: str) -> Iterator[Done]:
    """Yield a recipe's updates. Unless `overrides` set the batch, a round has as many as f5-tts has batches."""
    seconds = sum(clip.seconds for batch in batches for clip in batch)
    keys = {
        "model.width": trial.width,
        "model.layers": trial.layers,
        "model.heads": trial.heads,
        "model.text_width": trial.text_width,
        "data.path": trial.work / "shards",
        "data.batch_seconds": seconds / len(batches),
        "optimizer.learning_rate": LEARNING_RATE,
        "optimizer.warmup_updates": 0,
        "train.micro_batch_seconds": 2 * trial.update_seconds,
        "train.precision": trial.precision,
        "run.dir": trial.work / "run",
    }
    with join_world() as world:
        context = build_context(
            load_recipe(recipe, [*(f"{key}={value}" for key, value in keys.items()), *overrides]), world
        )
        a_round = max(1, round(context.loader.sampler.updates_per_epoch(0)))
        module = context.train_module(None)
        loader = loader_for(context.loader, module.phase.uses_references, world.device)
        with closing(module), closing(loader.batches(module.updates)) as shares:
            parameters = sum(parameter.numel() for parameter in module.model.parameters())
            for number in itertools.count(1):
                asked = time.perf_counter()
                share = next(shares)
                waited_seconds = time.perf_counter() - asked
                step = TrainStep(module, share)
                step.forward_backward()
                stepping = time.perf_counter()
                line = step.optimize()
                step_seconds = time.perf_counter() - stepping
                frames = sum(int(done.batch.frame_lengths.sum()) for done in step.micro_batches if done.weight)
                ends_round = number % a_round == 0
                yield Done(parameters, frames, line["loss"], line["flops"], waited_seconds, ends_round, step_seconds)


def peak_flops(precision: str) -> float:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    listed = known_teraflops(torch.cuda.get_device_name(), precision) if device.type == "cuda" else None
    return listed * 1e12 if listed else measured_flops(DTYPES[precision], device)
