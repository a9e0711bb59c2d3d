"""A rank that lists where tts_ds, and not DeepSpeed, makes the host wait for a GPU: `OUT RECIPE KEY=VALUE ...`."""

import json
import sys
import traceback
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

import torch

import tts_ds
from tts_ds.launch import exit_after
from tts_ds.recipes import load_recipe
from tts_ds.rendezvous import join_world
from tts_ds.train.job import open_job
from tts_ds.train.learner import Learner
from tts_ds.train.pinning import loader_for
from tts_ds.train.update import begin_update, run_update

VARIANTS = ["train.deepspeed=zero1", "train.deepspeed=zero2", "train.deepspeed=zero3", "model.alignment=filler"]
OURS, TORCH = (Path(package.__file__).parent for package in (tts_ds, torch))


@contextmanager
def our_waits():
    places = []

    def note(message, *_):
        callers = [frame for frame in traceback.extract_stack()[:-1] if frame.filename != warnings.__file__]
        caller = next(frame for frame in reversed(callers) if not Path(frame.filename).is_relative_to(TORCH))
        if "synchronizing CUDA operation" in str(message) and Path(caller.filename).is_relative_to(OURS):
            places.append(f"{caller.filename}:{caller.lineno}")

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode("default")


def waits_by_update(job):
    """The first update is left out, as it moves constants to the device."""
    waits = []
    with closing(Learner(job, None)) as learner:
        for share in loader_for(job.loader, learner.phase, job.world.device).shares(range(1, 4)):
            with our_waits() as places:
                run_update(learner, begin_update(learner, share, {"some news": 1}))
            waits.append(places)
    return waits[1:]


def main(out, recipe, *keys):
    with join_world() as world:
        recipes = {variant: load_recipe(recipe, [*keys, "train.precision=auto", variant]) for variant in VARIANTS}
        waits = {variant: waits_by_update(open_job(each, world)) for variant, each in recipes.items()}
        if world.is_first:
            Path(out).write_text(json.dumps(waits))
    return 0


if __name__ == "__main__":
    exit_after(lambda: main(*sys.argv[1:]))
