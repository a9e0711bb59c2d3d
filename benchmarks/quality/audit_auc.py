"""How well `tts-ds audit` finds wrong transcripts in the corpus that its model was trained on.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.audit_auc [CORPUS] [--work DIR]

Swaps the texts of 5% of the clips among themselves, trains flow-tiny on the result for 600 updates on one core,
and audits it. The status is 1 if the AUC over all clips is under 0.95. See corpora.py for the data.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common.corpora import Rows, rows_of, shards_of

UPDATES = 600
SWAPPED_SHARE = 0.05
GOAL = 0.95


def swapped(rows: Rows) -> Rows:
    chosen = random.Random(0).sample(range(len(rows)), round(SWAPPED_SHARE * len(rows)))
    donors = dict(zip(chosen, chosen[1:] + chosen[:1], strict=True))
    return [(audio, rows[donors.get(place, place)][1]) for place, (audio, _) in enumerate(rows)]


def auc(scores: np.ndarray, is_wrong: np.ndarray) -> float:
    """The chance that a wrong clip scores higher than a right one. Ties count half."""
    return float((np.sign(scores[is_wrong, None] - scores[~is_wrong]).mean() + 1) / 2)


def tts_ds(*words: object) -> str:
    command = [sys.executable, "-m", "tts_ds", *map(str, words), "--nproc", "1"]
    done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="?", default="digits", choices=("digits", "russian", "spanish", "english"))
    parser.add_argument("--work", type=Path, help="keep the shards and the run here, and use them again")
    arguments = parser.parse_args()
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="audit-auc-"))).resolve()
    rows = rows_of(arguments.corpus, work)
    spoiled, folder = swapped(rows), work / f"{arguments.corpus}-swapped"
    wrong = {audio for (audio, text), row in zip(spoiled, rows, strict=True) if text != row[1]}
    run = folder / "run"
    tts_ds(
        "train", "flow-tiny", f"data.path={shards_of(spoiled, folder)}", f"run.dir={run}", f"train.stop_at={UPDATES}"
    )
    started = time.monotonic()
    found = json.loads(tts_ds("audit", run, "--json"))
    seconds = time.monotonic() - started

    clips = found["clips"]
    is_wrong = np.array([clip["source"] in wrong for clip in clips])
    aucs = [auc(np.array([clip[key] for clip in clips]), is_wrong) for key in ("score", "decoder", "aligner")]
    cells = {
        "Corpus": arguments.corpus,
        "Clips": len(clips),
        "Swapped": is_wrong.sum(),
        "Verdict": found["verdict"],
        **{name: f"{value:.3f}" for name, value in zip(("AUC", "Decoder alone", "Aligner alone"), aucs, strict=True)},
        "Suspects": found["suspects"],
        "Swapped among them": is_wrong[: found["suspects"]].sum(),
        "Audit's seconds": round(seconds),
    }
    for line in (cells, ["---"] * len(cells), cells.values()):
        print("| " + " | ".join(map(str, line)) + " |")
    return int(not aucs[0] >= GOAL)


if __name__ == "__main__":
    sys.exit(main())
