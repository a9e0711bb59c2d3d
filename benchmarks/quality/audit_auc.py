"""Measures how well and how fast `tts-ds audit` finds wrong transcripts in the corpus that a model trained on.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.audit_auc [CORPUS] [--beside COMMIT] [--work DIR]

Swaps the texts of 5% of the clips among themselves, trains flow-tiny on the result for 600 updates on one core,
and audits it. See corpora.py for the data. The audit's settings were chosen on the first half of the digits, so the
AUC of the second half is given too. Times are the processor seconds of the whole command.

With --beside, that commit trains the model, and both it and today's code audit it. The status is 1 if today's AUC is
under 0.95 or, with --beside, if it is over 0.01 below that commit's or takes more than a fifth of its time.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common.commits import ROOT, source_of, timed_command
from benchmarks.common.corpora import Rows, rows_of
from tts_ds.data.format.index import Index
from tts_ds.utils import rng

UPDATES = 600
SWAPPED_SHARE = 0.05
GOAL = 0.95
MOST_AUC_LOST, MOST_SHARE_OF_TIME = 0.01, 0.2


def swapped(rows: Rows) -> Rows:
    """Return the rows with the texts of some of them passed round."""
    chosen = random.Random(0).sample(range(len(rows)), round(SWAPPED_SHARE * len(rows)))
    donors = dict(zip(chosen, chosen[1:] + chosen[:1], strict=True))
    return [(audio, rows[donors.get(index, index)][1]) for index, (audio, _) in enumerate(rows)]


def auc(scores: np.ndarray, is_wrong: np.ndarray) -> float:
    """Return the chance that a wrong clip scores higher than a right one. Ties count half."""
    return float((np.sign(scores[is_wrong, None] - scores[~is_wrong]).mean() + 1) / 2)


def train(source: Path, rows: Rows, folder: Path) -> None:
    """Prepare the rows and train on them with the package in `source`, unless that is done already."""
    if (folder / f"run/checkpoints/update-{UPDATES:08d}").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["audio_file|text", *map("|".join, rows)]
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    timed_command(source, "prepare", folder / "metadata.csv", folder / "shards", "--workers", 1)
    keys = f"data.path={folder / 'shards'}", f"run.dir={folder / 'run'}", f"train.stop_at={UPDATES}"
    timed_command(source, "train", "flow-tiny", *keys, "--nproc", 1)


def measure(source: Path, folder: Path, wrong: set[str], *flags: str) -> dict[str, float]:
    """Audit the run afresh with the package in `source`, and return the figures of its ranking."""
    shutil.rmtree(folder / "run/audit", ignore_errors=True)
    printed, seconds = timed_command(source, "audit", folder / "run", "--json", "--nproc", 1, *flags)
    found = json.loads(printed)
    clips, hashes = found["clips"], Index(folder / "shards")["source_hash"]
    second_half = set(hashes[len(hashes) // 2 :].tolist())
    is_wrong = np.array([clip["source"] in wrong for clip in clips])
    is_late = np.array([rng.key_of(clip["source"]) in second_half for clip in clips])
    scores = {name: np.array([clip[name] for clip in clips]) for name in ("score", "decoder", "aligner")}
    return {
        "Clips": len(clips),
        "Swapped": int(is_wrong.sum()),
        "AUC": auc(scores["score"], is_wrong),
        "Second half": auc(scores["score"][is_late], is_wrong[is_late]),
        "Decoder alone": auc(scores["decoder"], is_wrong),
        "Aligner alone": auc(scores["aligner"], is_wrong),
        "Suspects": found["suspects"],
        "Swapped among them": int(is_wrong[: found["suspects"]].sum()),
        "Seconds": seconds,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpora = "digits", "sentences", "russian", "spanish", "english"
    parser.add_argument("corpus", nargs="?", default="digits", choices=corpora)
    parser.add_argument("--beside", metavar="COMMIT", help="also audit with the code of this commit")
    parser.add_argument("--also-fp32", action="store_true", help="with --beside, also time today's code without bf16")
    parser.add_argument("--work", type=Path, help="keep the shards and the run here, and use them again")
    arguments = parser.parse_args()
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="audit-auc-"))).resolve()
    work.mkdir(parents=True, exist_ok=True)
    rows = rows_of(arguments.corpus, work)
    spoiled, folder = swapped(rows), work / f"{arguments.corpus}-swapped"
    wrong = {audio for (audio, text), row in zip(spoiled, rows, strict=True) if text != row[1]}
    # Older code cannot open today's runs.
    trainer = source_of(arguments.beside, work) if arguments.beside else ROOT
    train(trainer, spoiled, folder)

    figures = {"today": measure(ROOT, folder, wrong)}
    today = figures["today"]
    is_met = today["AUC"] >= GOAL
    if arguments.beside:
        if arguments.also_fp32:
            figures["today, in fp32"] = measure(ROOT, folder, wrong, "--precision=fp32")
        figures[arguments.beside] = before = measure(trainer, folder, wrong)
        is_met &= all(today[name] >= before[name] - MOST_AUC_LOST for name in ("AUC", "Second half"))
        is_met &= today["Seconds"] <= MOST_SHARE_OF_TIME * before["Seconds"]
    print("| Code | " + " | ".join(today) + " |\n" + "|---" * (len(today) + 1) + "|")
    for name, row in figures.items():
        print(f"| {name} | " + " | ".join(f"{value:.4g}" for value in row.values()) + " |")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
