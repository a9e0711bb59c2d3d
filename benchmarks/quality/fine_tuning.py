"""Measures whether fine-tuning the demo's model beats training from scratch, on 200 strings of spoken digits.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.fine_tuning [--work DIR]

Both runs use flow-tiny as shipped, for the same number of updates. They speak the digit test's 120 unseen strings,
and its judge listens. The last line is JSON, and the status is 1 if fine-tuning is not better. Needs the extra [eval].
"""

import argparse
import csv
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import JUDGE_RATE, once, python
from benchmarks.quality.digit_test import Judge
from tts_ds.audio.decode import resample
from tts_ds.inference.synthesizer import Synthesizer

STRINGS = 200
UPDATES = 300
RESAMPLINGS = 10_000


def heard_from(run: Path, keys: list[str], texts: list[str]) -> list[str]:
    python("-m", "tts_ds", "train", "flow-tiny", f"run.dir={run}", f"train.updates={UPDATES}", *keys, "--nproc", 1)
    synthesizer = Synthesizer.load(run)
    return Judge().transcribe(
        [resample(said, synthesizer.sample_rate, JUDGE_RATE) for said in synthesizer.speak(texts)]
    )


def word_errors(texts: list[str], heard: list[str]) -> np.ndarray:
    outcomes = map(jiwer.process_words, texts, heard)
    return np.array([outcome.substitutions + outcome.deletions + outcome.insertions for outcome in outcomes])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, help="reuse what this folder holds, such as a finished demo in demo/")
    work = (parser.parse_args().work or Path(tempfile.mkdtemp(prefix="fine-tuning-"))).resolve()
    work.mkdir(parents=True, exist_ok=True)
    shards = shards_of(rows_of("digits", work)[:STRINGS], work / "few")
    with (work / "digit-strings/test/metadata.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file, delimiter="|")]
    if not (work / "demo/speech.wav").exists():
        python("-m", "tts_ds", "demo", "--out", work / "demo")

    errors = {}
    for name, keys in {"fine_tuned": [f"finetune.source={work / 'demo/run'}"], "from_scratch": []}.items():
        train_and_listen = partial(heard_from, work / name, [f"data.path={shards}", *keys], texts)
        errors[name] = word_errors(texts, once(work / f"{name}.json", train_and_listen))
    words = np.array([len(text.split()) for text in texts])
    drawn = np.random.default_rng(0).integers(len(texts), size=(RESAMPLINGS, len(texts)))
    gains = (errors["from_scratch"] - errors["fine_tuned"])[drawn].sum(1) / words[drawn].sum(1)
    rates = {name: round(float(found.sum() / words.sum()), 4) for name, found in errors.items()}
    print(json.dumps({"updates": UPDATES, **rates, "gain_95": np.quantile(gains, [0.025, 0.975]).round(4).tolist()}))
    return 0 if rates["fine_tuned"] < rates["from_scratch"] else 1


if __name__ == "__main__":
    sys.exit(main())
