"""Measures the time that the aid of filler models adds to a forward and backward pass, in one process.

    python -m benchmarks.speed.aid_cost [RECIPE] [--seconds S] [--clips N] [--rounds N]

The clips are noise. Times are the processor's, and medians of alternating rounds. An update also has an optimizer's
step, so the aid's share of that is smaller.
"""

import argparse
import json
import statistics
import time

import numpy as np
import torch

from tts_ds.audio.mel import MelSettings
from tts_ds.clip import Clip
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup, Step, collator, inputs_of
from tts_ds.models import build_model

# F5-TTS's vocabulary, and the pace of read English.
VOCABULARY, TOKENS_A_SECOND = 2545, 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", nargs="?", default="flow-f5")
    parser.add_argument("--seconds", type=int, default=8, help="of each clip")
    parser.add_argument("--clips", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--vocabulary", type=int, default=VOCABULARY)
    arguments = parser.parse_args()
    recipe = load_recipe(arguments.recipe, ["model.alignment=filler"])
    setup = ModelSetup(arguments.vocabulary, MelSettings.of(recipe.audio, 16_000))
    model, draw = build_model(recipe.model, setup), np.random.default_rng(0)
    clips = [
        Clip(
            draw.normal(0, 0.1, arguments.seconds * setup.mel.sample_rate).astype(np.float32),
            "",
            tuple(draw.integers(arguments.vocabulary, size=TOKENS_A_SECOND * arguments.seconds).tolist()),
            key=key,
        )
        for key in range(arguments.clips)
    ]
    batch = collator(setup, inputs_of(type(model)), torch.device("cpu"))(clips)
    step, aids, seconds = Step(1, model.phases(1)[0], batch.draws(0)), {"aided": model.aid, "unaided": None}, {}
    for name in [*aids] * (arguments.rounds + 1):
        model.aid, started = aids[name], time.process_time()
        losses = model.losses(step.phase.parts[0], batch, step, {}).losses.values()
        sum(loss.per_clip.sum() for loss in losses).backward()
        seconds.setdefault(name, []).append(time.process_time() - started)
    aided, unaided = (statistics.median(seconds[name][1:]) for name in aids)
    print(json.dumps({"aided": aided, "unaided": unaided, "added": aided / unaided - 1}))


if __name__ == "__main__":
    main()
