"""Counts an update's collectives, and the places where the host waits for the device."""

import traceback
import warnings
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tts_ds.config.load import load_recipe
from tts_ds.train.start.build import build_context
from tts_ds.train.step import TrainStep

PASSES = (1, 3)


class Collectives(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        if operator.namespace == "c10d":
            self.counts["collectives"] += 1
        return operator(*arguments, **named or {})


def caller():
    frames = (frame for frame in reversed(traceback.extract_stack()) if frame.filename != __file__)
    frame = next(frame for frame in frames if {"tts_ds", "deepspeed"} & set(Path(frame.filename).parts[-5:-1]))
    return f"wait in {Path(frame.filename).name}"


@contextmanager
def waits_on_a_gpu(counts):
    def note(message, *_):
        if "synchronizing CUDA operation" in str(message):
            counts[caller()] += 1

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


@contextmanager
def waits_on_a_cpu(counts):
    """What would wait on a GPU: reading a number that is not an integer, as lengths on the host are."""

    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), named=None):
            if operator is torch.ops.aten._local_scalar_dense.default:
                note(arguments[0])
            return operator(*arguments, **named or {})

    def note(tensor):
        if tensor.is_floating_point() or tensor.dtype == torch.bool:
            counts[caller()] += 1
        return tensor

    from deepspeed import get_accelerator

    tolist = torch.Tensor.tolist
    with (
        Reads(),
        mock.patch.object(torch.Tensor, "tolist", lambda tensor: tolist(note(tensor))),
        mock.patch.object(get_accelerator(), "synchronize", lambda *_: counts.update([caller()])),
    ):
        yield


def count_updates(world, recipe, variants):
    """For each list of keys, the counts of an update of each number of `PASSES`."""
    return [_count(build_context(load_recipe(recipe, keys), world)) for keys in variants]


def _count(context):
    waits = waits_on_a_gpu if context.world.device.type == "cuda" else waits_on_a_cpu
    share, found = context.loader.batch(1), []
    with closing(context.train_module(None)) as module:
        # The first update is left out, as it moves constants to the device.
        for passes in (1, *PASSES):
            found.append(Counter())
            repeated = replace(share, micro_batches=share.micro_batches[:1] * passes)
            with Collectives(found[-1]), waits(found[-1]):
                TrainStep(module, repeated).run()
    return found[1:]
