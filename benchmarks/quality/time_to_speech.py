"""Measures the training time until digit strings are spoken with a word error rate of 0.3, for each alignment.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.time_to_speech [ALIGNMENT ...] [--stops MINUTES ...] [--work DIR]

Trains flow-tiny on one thread, at a constant learning rate so that every stop is a fair one, and stops at set times
for the digit test's judge. Times are the processor's, with probes and saving, without imports and judging.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

import jiwer
import torch

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import JUDGE_BATCH, JUDGE_RATE
from benchmarks.quality.digit_test import Judge
from tts_ds.audio.decode import resample
from tts_ds.config.load import load_recipe
from tts_ds.distributed.rendezvous import join_world
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.train.engine.internals import import_deepspeed
from tts_ds.train.run import train

TARGET = 0.3
STOPS = (1, 2, 3, 4, 5, 6.5, 8, 10, 12, 16, 20, 25, 30)
ALIGNMENTS = {
    "monotonic": [],
    "stretch": ["model.alignment=stretch"],
    "filler": ["model.alignment=filler"],
    "unaided": ["model.alignment=filler", "model.aid_updates=0"],
}
FIRST_UPDATES = 100


def error_rate(judge: Judge, run: Path, texts: list[str], give_up_above: float) -> float | None:
    """Return a run's word error rate on the texts, or None as soon as it is sure to exceed `give_up_above`."""
    voice, errors, words = Synthesizer.load(run), 0, sum(len(text.split()) for text in texts)
    speech = (resample(samples, voice.sample_rate, JUDGE_RATE) for samples in voice.speak(texts))
    for first in range(0, len(texts), JUDGE_BATCH):
        said = texts[first : first + JUDGE_BATCH]
        counts = jiwer.process_words(said, judge.transcribe([next(speech) for _ in said]))
        errors += counts.substitutions + counts.deletions + counts.insertions
        if errors > give_up_above * words:
            return None
    return errors / words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("alignments", nargs="*", default=list(ALIGNMENTS), help=", ".join(ALIGNMENTS))
    parser.add_argument("--stops", type=float, nargs="+", default=STOPS, help="minutes of training, rising")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    work = arguments.work or Path(tempfile.mkdtemp(prefix="time-to-speech-"))
    torch.set_num_threads(1)
    shards, judge, rows = shards_of(rows_of("digits", work), work / "digits"), Judge(), []
    with (work / "digit-strings/test/metadata.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file, delimiter="|")]
    with join_world() as world:
        import_deepspeed(world)
        for alignment in arguments.alignments:
            run, seconds, updates = Path(tempfile.mkdtemp(dir=work, prefix=alignment)), 0.0, 0
            keys = [f"data.path={shards}", f"run.dir={run}", *ALIGNMENTS[alignment], "train.compile=false"]
            keys += ["optimizer.schedule=constant", "train.updates=100000"]
            for minutes in (0, *arguments.stops):
                is_last = minutes == arguments.stops[-1]
                updates += max(1, int((60 * minutes - seconds) * updates / seconds)) if minutes else FIRST_UPDATES
                started = time.process_time()
                train(load_recipe("flow-tiny", [*keys, f"train.stop_at={updates}"]), world)
                seconds += time.process_time() - started
                wer = error_rate(judge, run, texts, float("inf") if is_last else TARGET) if minutes else None
                if wer is not None:
                    break
                if minutes:
                    print(f"{alignment}: above {TARGET} after {seconds:.0f} s and {updates:,} updates", flush=True)
            rows.append({"alignment": alignment, "seconds": round(seconds), "updates": updates, "wer": round(wer, 3)})
            print(json.dumps(rows[-1]), flush=True)
    print("| Alignment | Reached 0.3 | Training time | Updates | Word error rate then |\n|---|---|---|---|---|")
    for row in rows:
        reached = "yes" if row["wer"] <= TARGET else "no"
        print(f"| `{row['alignment']}` | {reached} | {row['seconds']} s | {row['updates']:,} | {row['wer']:.3f} |")


if __name__ == "__main__":
    main()
