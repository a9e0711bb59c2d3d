"""The digit test: from real recordings to speech that a recogniser understands.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.digit_test [RECIPE] [KEY=VALUE ...] [--work DIR]

Trains on strings of spoken digits, on two ranks under ZeRO-2, and speaks 120 unseen strings with no length or
prompt given. whisper-base transcribes them. The floor is its word error rate on the real test recordings, after
a mel and Griffin-Lim. The last line is JSON, and the status is 1 if a target was missed.

The recogniser understands some of the six speakers far better than others, so compare figures of one voice only.

DIR holds digit_strings.py and fsdd.tar.xz: the Free Spoken Digit Dataset, by Zohar Jackson and contributors,
CC BY-SA 4.0. Needs the extra [eval].
"""

import argparse
import csv
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
from numpy.typing import NDArray

from benchmarks.common import trials
from benchmarks.common.trials import folder_name, once, python, spoken, through_vocoder, train
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.utils.files import write_atomically

# By family: the most minutes of training, and the highest word error rate. None stands for one near the floor.
TARGETS = {"flow": (10, None), "gradtts": (15, None), "gpt": (30, 0.5), "vits": (45, 0.5), "styletts2": (45, 0.5)}
MAX_WER_ABOVE_FLOOR = 0.03
FLOOR_MEL = MelSettings(sample_rate=8000, n_mels=48, hop_length=160, n_fft=512)
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Judge(trials.Judge):
    def __init__(self) -> None:
        super().__init__(max_new_tokens=16)

    def transcribe(self, waveforms: Sequence[NDArray[np.float32]]) -> list[str]:
        return [spelled_out(text) for text in super().transcribe(waveforms)]


def spelled_out(text: str) -> str:
    """Lower-case words, with numerals spelled digit by digit."""
    return " ".join(re.findall(r"[a-z']+", re.sub(r"[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower())))


def measure(arguments: argparse.Namespace, work: Path) -> dict[str, Any]:
    data = work / f"strings-{arguments.seed}-{arguments.test}"
    corpus, shards = data / "corpus", data / "shards"
    trial = data / folder_name(arguments.recipe, arguments.overrides)
    trial.mkdir(parents=True, exist_ok=True)
    script = arguments.corpora / "digit_strings.py"
    once(data / "corpus.json", lambda: python(script, corpus, "--seed", arguments.seed, "--test", arguments.test))
    once(data / "shards.json", lambda: python("-m", "tts_ds", "prepare", corpus / "train", shards))
    keys = ["train.deepspeed=zero2", *arguments.overrides]
    seconds = once(trial / "seconds.json", lambda: train(arguments.recipe, keys, shards, trial / "run", ranks=2))

    with (corpus / "test" / "metadata.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="|"))
    texts = [row["text"] for row in rows]
    judge = Judge()
    voice = ["--speaker", arguments.speaker] if arguments.speaker else []
    heard = judge.transcribe(spoken(trial / "run", texts, trial, *voice))
    write_atomically(trial / "heard.json", json.dumps(dict(zip(texts, heard, strict=True)), indent=1))
    recordings = [corpus / "test" / row["audio_file"] for row in rows]
    heard_real = once(
        data / "floor.json", lambda: judge.transcribe([through_vocoder(path, FLOOR_MEL) for path in recordings])
    )
    wer, floor = jiwer.wer(texts, heard), jiwer.wer(texts, heard_real)
    minutes, max_wer = TARGETS.get(load_recipe(arguments.recipe, arguments.overrides).model["family"], TARGETS["flow"])
    max_wer = max_wer or floor + MAX_WER_ABOVE_FLOOR
    return {
        "recipe": arguments.recipe,
        "overrides": arguments.overrides,
        "seed": arguments.seed,
        "speaker": arguments.speaker,
        "texts": len(texts),
        "training_seconds": seconds,
        "wer": round(wer, 4),
        "floor": round(floor, 4),
        "max_seconds": 60 * minutes,
        "max_wer": round(max_wer, 4),
        "passed": seconds is not None and seconds <= 60 * minutes and wer <= max_wer,
        "run": str(trial / "run"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", nargs="?", default="flow-tiny")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, help="reuse this folder's shards, floor and runs with the same arguments")
    parser.add_argument("--seed", type=int, default=0, help="other strings, for trying settings; 0 is the test")
    parser.add_argument("--test", type=int, default=120, help="how many test strings")
    parser.add_argument("--speaker", help="for a family that names its voices (default: the one with the most audio)")
    parser.set_defaults(corpora=Path(os.environ.get("TTS_DS_CORPORA", "")))
    arguments = parser.parse_intermixed_args()
    if "=" in arguments.recipe:
        arguments.recipe, arguments.overrides = "flow-tiny", [arguments.recipe, *arguments.overrides]
    if not (arguments.corpora / "digit_strings.py").is_file():
        parser.error("Set TTS_DS_CORPORA to the folder that holds digit_strings.py and fsdd.tar.xz.")

    result = measure(arguments, (arguments.work or Path(tempfile.mkdtemp(prefix="digit-test-"))).resolve())
    seconds = result["training_seconds"]
    took = "not timed, because it was resumed" if seconds is None else f"{seconds:.0f} s"
    print(f"training  {took} (at most {result['max_seconds']} s)")
    print(f"WER       {result['wer']:.3f} (at most {result['max_wer']:.3f})")
    print(f"floor     {result['floor']:.3f}")
    print(json.dumps(result))
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
