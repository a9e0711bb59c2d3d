"""Makes a real update in every phase of a published-size recipe, on a few seconds of real speech.

    TTS_DS_CORPORA=DIR python -m benchmarks.proofs.published_sizes RECIPE [KEY=VALUE ...]

It prints the parameters of each module, and each update's loss and gradient. The status is 1 if an update was
skipped, or left a module that it trains as it was. See corpora.py for the data. gpt-base needs 15 GB of disk.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common.corpora import rows_of, shards_of
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup
from tts_ds.models import build_model
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.phases import is_trained

KEYS = [
    "data.batch_seconds=4",
    "train.precision=fp32",
    "monitor.enabled=false",
    "train.held_out_every=0",
    "eval.every=0",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    model = build_deferred(lambda: build_model(recipe.model, ModelSetup(1, MelSettings.of(recipe.audio, 0)))).model
    updates = next(n for n in range(1, 100) if model.phases(n)[-1].first_update <= n)
    with tempfile.TemporaryDirectory(prefix="published-sizes-") as name:
        work, run = Path(name), RunFolder(Path(name, "run"))
        shards = shards_of(rows_of("digits", work)[:40], work)
        keys = [f"data.path={shards}", f"run.dir={run.path}", f"train.updates={updates}", "checkpoint.keep=9", *KEYS]
        subprocess.run(
            [sys.executable, "-m", "tts_ds", "train", arguments.recipe, *keys, *arguments.overrides], check=True
        )
        sizes: Counter[str] = Counter()
        for name, shape in Checkpoint.find(run.path).state["parameters"].items():
            sizes[name.partition(".")[0]] += math.prod(shape)
        print(
            f"{arguments.recipe}: {sizes.total():,} parameters",
            *(f"  {n}: {size:,}" for n, size in sizes.items()),
            sep="\n",
        )
        lines, is_sound = {line["phase"]: line for line in read_lines(run.metrics)}, True
        for phase in model.phases(updates):
            line = lines[phase.name]
            saved = Checkpoint(run.checkpoint(line["update"]))
            names = [name for name in saved.state["parameters"] if is_trained(name, model, phase)]
            trained = {name.partition(".")[0] for name in names}
            still = trained - {name.partition(".")[0] for name in names if saved.read("exp_avg", name).any()}
            is_sound &= not (still or line.get("skipped"))
            figures = (f"{key} {line[key]:.4g}" for key in ("loss", "grad_norm", "seconds", "peak_memory_gigabytes"))
            print(f"phase {phase.name}: {', '.join(figures)}; without a gradient: {', '.join(still) or 'none'}")
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
