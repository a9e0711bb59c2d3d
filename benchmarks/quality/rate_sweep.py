"""Compares the learning rate that the recipes' rule gives with the best of a sweep, at several widths.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.rate_sweep [--widths N ...] [--updates N] [--work DIR]

Trains flow-mini with the rule's warm-up, on the digits: the rule was fitted on the sentences. The sweep starts at the
rule's rate, and halves and doubles it until the best rate has a worse one on each side. The status is 1 if the rule's
validation loss is more than 1% above the best at any width. The last line is JSON.
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import folder_name, once, train, validation_losses
from tts_ds.config import scaling

MOST_ABOVE = 0.01
HEAD_WIDTH = 64


def swept(loss_at: Callable[[float], float]) -> dict[float, float]:
    """Return the loss for multiples of the rule's rate, widening the range until the best lies inside it."""
    losses: dict[float, float] = {}
    best = 1.0
    while untried := [factor for factor in (best, best / 2, best * 2) if factor not in losses]:
        for factor in untried:
            losses[factor] = loss_at(factor)
        best = min(losses, key=losses.__getitem__)
    return dict(sorted(losses.items()))


def last_loss(arguments: argparse.Namespace, shards: Path, width: int, factor: float) -> float:
    """Train at a multiple of the rule's rate, and return the validation loss of the last weights."""
    updates, batch_seconds = arguments.updates, arguments.batch_seconds
    values = {
        "model.backbone": "multirate",
        "model.width": width,
        "model.heads": width // HEAD_WIDTH,
        "model.text_width": width // 2,
        "data.batch_seconds": batch_seconds,
        "optimizer.learning_rate": f"{factor * scaling.muon_rate(width, batch_seconds, updates):.3g}",
        "optimizer.warmup_updates": scaling.warmup_updates(updates),
        "train.updates": updates,
        "train.held_out_every": updates,
        "train.ema_decay": 0,
        "train.compile": "false",
        "monitor.enabled": "false",
    }
    keys = [f"{key}={value}" for key, value in values.items()]
    trial = arguments.work / folder_name(keys)
    once(trial / "seconds.json", lambda: train("flow-mini", keys, shards, trial / "run", ranks=1))
    loss = validation_losses(trial / "run")[updates]
    print(f"width {width}, rate {values['optimizer.learning_rate']}: {loss:.4f}", flush=True)
    return loss if math.isfinite(loss) else math.inf


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--updates", type=int, default=400)
    parser.add_argument("--batch-seconds", type=float, default=16)
    parser.add_argument("--corpus", default="digits")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    arguments.work = (arguments.work or Path(tempfile.mkdtemp(prefix="rate-sweep-"))) / arguments.corpus
    shards = shards_of(rows_of(arguments.corpus, arguments.work), arguments.work)
    figures = {}
    for width in arguments.widths:
        losses = swept(partial(last_loss, arguments, shards, width))
        figures[width] = {
            "rule's rate": scaling.muon_rate(width, arguments.batch_seconds, arguments.updates),
            "loss by multiple": losses,
            "above the best": losses[1] / min(losses.values()) - 1,
        }
    print(json.dumps(figures))
    return int(any(row["above the best"] > MOST_ABOVE for row in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
