"""Compares the last validation loss of a stable run plus a cool-down branch with that of a cosine run.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.cool_down [KEY=VALUE ...] [--updates N] [--work DIR]

Trains flow-mini on the sentences. The status is 1 if the branch ends more than 2% above.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import train, validation_losses

DECAY_SHARE, MOST_ABOVE = 0.2, 0.02


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    work, updates = arguments.work or Path(tempfile.mkdtemp(prefix="cool-down-")), arguments.updates
    shards, decay = shards_of(rows_of("sentences", work), work / "sentences"), round(DECAY_SHARE * updates)
    runs = {
        "cosine": ["optimizer.schedule=cosine", f"train.updates={updates}"],
        "stable": ["optimizer.schedule=wsd", "train.updates=1000000", f"train.stop_at={updates - decay}"],
        "cooled": [
            f"run.branch_from={work / 'stable'}",
            f"train.updates={updates}",
            f"optimizer.decay_updates={decay}",
        ],
    }
    shared, losses = ["monitor.enabled=false", f"train.held_out_every={decay}", "train.compile=false"], {}
    for name, keys in runs.items():
        train("flow-mini", [*shared, *keys, *arguments.overrides], shards, work / name, ranks=1)
        update, losses[name] = max(validation_losses(work / name).items())
        print(f"{name}: validation loss {losses[name]:.4f} at update {update:,}")
    above = losses["cooled"] / losses["cosine"] - 1
    print(f"cooled against cosine: {above:+.2%}")
    return int(above > MOST_ABOVE)


if __name__ == "__main__":
    sys.exit(main())
