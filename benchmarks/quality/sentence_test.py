"""The sentence test: from an hour of one reader's English to sentences that training never saw.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.sentence_test [RECIPE] [KEY=VALUE ...] [--work DIR]

Trains at 16 kHz, and speaks 100 other sentences with no length or prompt given. whisper-base transcribes them, and
both sides go through Whisper's English normaliser. The last line is JSON, and the status is 1 if the target was missed.

DIR/sentences holds train/ and test/: the Kathleen voice of the Rhasspy project (CC0), reading the CMU Arctic prompts.
Needs the extra [eval].
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
from numpy.typing import NDArray

from benchmarks.common.trials import Judge, folder_name, once, python, spoken, through_vocoder, train
from tts_ds.audio.mel import MelSettings
from tts_ds.data.format.sample import parse_sample
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.runs.folder import RunFolder

MAX_SECONDS, MAX_WER = 30 * 60, 0.15
RATE = 16_000
FLOOR_MEL = MelSettings(RATE, n_mels=48, hop_length=320, n_fft=1024)


@cache
def judge() -> Judge:
    # Twice the longest sentence.
    return Judge(max_new_tokens=48)


def scored(texts: Sequence[str], waveforms: Sequence[NDArray[np.float32]]) -> dict[str, Any]:
    heard = judge().transcribe(waveforms)
    wanted, found = ([judge().processor.tokenizer.normalize(text) for text in each] for each in (texts, heard))
    words = np.array([len(text.split()) for text in wanted])
    errors = words * np.array([jiwer.wer(*pair) for pair in zip(wanted, found, strict=True)])
    wer = errors.sum() / words.sum()
    # Of a ratio of sums, with the sentence as the unit that was sampled.
    standard_error = np.sqrt(np.square(errors - wer * words).sum()) / words.sum()
    return {
        "wer": round(wer, 4),
        "standard_error": round(standard_error, 4),
        "heard": list(zip(texts, heard, strict=True)),
    }


def measure(arguments: argparse.Namespace, work: Path) -> dict[str, Any]:
    corpus, shards = arguments.corpora / "sentences", work / "shards"
    once(
        work / "shards.json",
        lambda: python("-m", "tts_ds", "prepare", corpus / "train", shards, "--sample-rate", RATE, "--language", "en"),
    )
    rows = [line.split("|") for line in (corpus / "test/metadata.csv").read_text(encoding="utf-8").splitlines()[1:]]
    texts = arguments.texts.read_text(encoding="utf-8").splitlines() if arguments.texts else [text for _, text in rows]

    trial = work / folder_name(arguments.recipe, arguments.overrides)
    run = trial / "run"
    seconds = once(
        trial / "seconds.json", lambda: train(arguments.recipe, arguments.overrides, shards, run, arguments.nproc)
    )
    if arguments.held_out:
        stored = ValidationSet.open(RunFolder(run).held_out)
        texts = [parse_sample(span).text for span in stored.spans(range(len(stored.origins)))]
    speech = trial / folder_name(arguments.synth, texts)
    found = once(
        speech / "heard.json", lambda: scored(texts, spoken(run, texts, speech, *shlex.split(arguments.synth)))
    )
    result = {
        "recipe": arguments.recipe,
        "overrides": arguments.overrides,
        "synth": arguments.synth,
        "texts": len(texts),
        "training_seconds": seconds,
        "wer": found["wer"],
        "standard_error": found["standard_error"],
        "passed": seconds is not None and seconds <= MAX_SECONDS and found["wer"] <= MAX_WER,
        "run": str(run),
    }
    if arguments.floor:
        recordings = [through_vocoder(corpus / "test" / audio, FLOOR_MEL) for audio, _ in rows]
        result["floor"] = once(work / "floor.json", lambda: scored([text for _, text in rows], recordings))["wer"]
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", nargs="?", default="flow-mini")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, help="reuse this folder's shards, and its runs with the same arguments")
    parser.add_argument("--nproc", type=int, default=2, help="ranks")
    parser.add_argument("--synth", default="", metavar="FLAGS", help="for `tts-ds synth`, as --synth='--steps 8'")
    parser.add_argument("--texts", type=Path, help="a file of other sentences to speak, one a line")
    parser.add_argument("--held-out", action="store_true", help="speak the run's validation sentences instead")
    parser.add_argument("--floor", action="store_true", help="also judge the recordings, through a mel and Griffin-Lim")
    parser.set_defaults(corpora=Path(os.environ.get("TTS_DS_CORPORA", "")))
    arguments = parser.parse_intermixed_args()
    if "=" in arguments.recipe:
        arguments.recipe, arguments.overrides = "flow-mini", [arguments.recipe, *arguments.overrides]
    if not (arguments.corpora / "sentences/test/metadata.csv").is_file():
        parser.error("Set TTS_DS_CORPORA to the folder that holds sentences/.")

    result = measure(arguments, (arguments.work or Path(tempfile.mkdtemp(prefix="sentence-test-"))).resolve())
    seconds = result["training_seconds"]
    took = "not timed, because it was resumed" if seconds is None else f"{seconds:.0f} s"
    print(f"training  {took} (at most {MAX_SECONDS} s)")
    print(f"WER       {result['wer']:.3f} ± {result['standard_error']:.3f} (at most {MAX_WER})")
    print(json.dumps(result))
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
