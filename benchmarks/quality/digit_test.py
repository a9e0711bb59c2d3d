"""The digit test: from real recordings to speech that a recogniser understands.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.digit_test [RECIPE] [KEY=VALUE ...] [--work DIR]

Trains on strings of spoken digits, under ZeRO-2, and speaks 120 unseen strings with no length or
prompt given. whisper-base transcribes them. The floor is its word error rate on the real test recordings, after
a mel and Griffin-Lim. The last line is JSON, and the status is 1 if a target was missed.

The recogniser understands some of the six speakers far better than others, so compare figures of one voice only.

DIR holds digit_strings.py and fsdd.tar.xz: the Free Spoken Digit Dataset, by Zohar Jackson and contributors,
CC BY-SA 4.0. Needs the extra [eval].
"""

import argparse
import csv
import json
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import speech_test, trials
from benchmarks.common.trials import folder_name, once, python, spoken, through_vocoder
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.utils.files import write_atomically

# By family: the most minutes of training, and the highest word error rate. None stands for one near the floor.
TARGETS = {
    "flow": (10, None),
    "gradtts": (15, None),
    "gpt": (30, 0.5),
    "vits": (45, 0.5),
    "styletts2": (45, 0.5),
    "lm": (45, 0.5),
}
MAX_WER_ABOVE_FLOOR = 0.03
FLOOR_MEL = MelSettings(sample_rate=8000, n_mels=48, hop_length=160, n_fft=512)
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Judge(trials.Judge):
    """The recogniser, with its transcripts written as the digit strings are."""

    def __init__(self) -> None:
        super().__init__(max_new_tokens=16)

    def transcribe(self, waveforms: Sequence[NDArray[np.float32]]) -> list[str]:
        return [spelled_out(text) for text in super().transcribe(waveforms)]


def spelled_out(text: str) -> str:
    """Return the text as lower-case words, with numerals spelled digit by digit."""
    return " ".join(re.findall(r"[a-z']+", re.sub(r"[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower())))


def measure(arguments: argparse.Namespace, family: str) -> dict[str, Any]:
    """Make the corpus, train the recipe, speak the test strings, and return the times and error rates."""
    data = arguments.work / f"strings-{arguments.seed}-{arguments.test}"
    corpus, shards = data / "corpus", data / "shards"
    trial = data / folder_name(arguments.recipe, arguments.overrides)
    script = arguments.corpora / "digit_strings.py"
    once(data / "corpus.json", lambda: python(script, corpus, "--seed", arguments.seed, "--test", arguments.test))
    once(data / "shards.json", lambda: python("-m", "tts_ds", "prepare", corpus / "train", shards))
    if family == "lm":
        encode = ["-m", "tts_ds", "encode", shards, "--codec", "kyutai/mimi", "--nproc", arguments.nproc]
        once(data / "codes.json", lambda: python(*encode))
    times = speech_test.timed_run(arguments, shards, trial, "train.deepspeed=zero2")

    with (corpus / "test" / "metadata.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="|"))
    texts = [row["text"] for row in rows]
    judge = Judge()
    heard = judge.transcribe(spoken(trial / "run", texts, trial, *shlex.split(arguments.synth)))
    write_atomically(trial / "heard.json", json.dumps(dict(zip(texts, heard, strict=True)), indent=1))
    recordings = [corpus / "test" / row["audio_file"] for row in rows]
    heard_real = once(
        data / "floor.json", lambda: judge.transcribe([through_vocoder(path, FLOOR_MEL) for path in recordings])
    )
    return {
        "seed": arguments.seed,
        "texts": len(texts),
        **times,
        **speech_test.error_rate(texts, heard),
        "floor": speech_test.error_rate(texts, heard_real)["wer"],
        "run": str(trial / "run"),
    }


def main() -> int:
    parser = speech_test.make_parser(__doc__, default_recipe="flow-tiny")
    parser.add_argument("--seed", type=int, default=0, help="other strings, for trying settings; 0 is the test")
    parser.add_argument("--test", type=int, default=120, help="the number of test strings")
    arguments = speech_test.parse(parser, needed="digit_strings.py")

    family = load_recipe(arguments.recipe, arguments.overrides).model["family"]
    figures = measure(arguments, family)
    minutes, max_wer = TARGETS.get(family, TARGETS["flow"])
    return speech_test.conclude(arguments, figures, 60 * minutes, max_wer or figures["floor"] + MAX_WER_ABOVE_FLOOR)


if __name__ == "__main__":
    sys.exit(main())
