"""Compares the multi-rate backbone with the DiT on the sentence test, at 100 frames a second.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.backbones [KEY=VALUE ...] [--seeds N ...] [--work DIR]

Both have the same width and layers, and so about as many weights, and train for the same updates on one rank. The time
to a loss is the run's processor time with its start-up, in proportion to the updates until that loss was measured. The
last line is JSON. Needs the extra [eval].
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.common import speech_test
from benchmarks.common.trials import validation_losses
from benchmarks.quality import sentence_test

KEYS = [
    "audio.hop_length=160",
    "audio.n_fft=640",
    "model.width=192",
    "model.heads=3",
    "model.layers=6",
    # So that the validation loss has no term for rhythm, in which the backbone has no part.
    "model.durations=mean",
    "train.updates=1200",
    "train.held_out_every=100",
    "train.ema_decay=0.99",
    "train.compile=false",
    "monitor.enabled=false",
]


def measure(arguments: argparse.Namespace, backbone: str, seed: int) -> dict[str, Any]:
    """Run the sentence test for one backbone and seed, and return its figures with its validation losses."""
    overrides = [*KEYS, *arguments.overrides, f"model.backbone={backbone}", f"train.seed={seed}"]
    figures = sentence_test.measure(argparse.Namespace(**vars(arguments) | {"overrides": overrides}))
    return figures | {"losses": validation_losses(Path(figures["run"]))}


def seconds_to(loss: float, figures: dict[str, Any]) -> float | None:
    """Return the processor time in which a run first had this validation loss or less, or None if it never had."""
    losses = figures["losses"]
    reached = [update for update, value in losses.items() if value <= loss]
    return figures["processor_seconds"] * min(reached) / max(losses) if reached else None


def main() -> None:
    parser = speech_test.make_parser(__doc__, default_recipe="flow-mini")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.set_defaults(nproc=1, texts=None, held_out=False, floor=False)
    arguments = speech_test.parse(parser, needed="sentences/test/metadata.csv")
    results = {}
    for seed in arguments.seeds:
        multirate, dit = (measure(arguments, backbone, seed) for backbone in ("multirate", "dit"))
        seconds = seconds_to(dit["losses"][max(dit["losses"])], multirate)
        share = seconds and seconds / dit["processor_seconds"]
        results[seed] = {"dit": dit, "multirate": multirate, "share of the DiT's time to its last loss": share}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
