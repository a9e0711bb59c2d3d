"""The sentence test: from an hour of one reader's English to sentences that training never saw.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.sentence_test [RECIPE] [KEY=VALUE ...] [--work DIR]

Trains at 16 kHz, and speaks 100 other sentences with no length or prompt given. whisper-base transcribes them, and
both sides go through Whisper's English normaliser. Distill-MOS judges the sound. The last line is JSON, and the status
is 1 if the target was missed.

DIR/sentences holds train/ and test/: the Kathleen voice of the Rhasspy project (CC0), reading the CMU Arctic prompts.
Needs the extra [eval].
"""

import argparse
import shlex
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import speech_test
from benchmarks.common.corpora import sentence_rows
from benchmarks.common.trials import JUDGE_RATE, Judge, folder_name, once, python, spoken, through_vocoder
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.sound import Sound
from tts_ds.data.format.sample import Sample, parse_sample
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.pretrained.mos import DISTILLMOS, MOSModel
from tts_ds.runs.folder import RunFolder

MAX_SECONDS, MAX_WER = 30 * 60, 0.15
RATE = 16_000
FLOOR_MEL = MelSettings(RATE, n_mels=48, hop_length=320, n_fft=1024)


@cache
def judge() -> Judge:
    # The limit is twice the tokens of the longest sentence.
    return Judge(max_new_tokens=48)


def scored(texts: Sequence[str], waveforms: Sequence[NDArray[np.float32]]) -> dict[str, Any]:
    """Return the speech's word error rate and predicted MOS, their standard errors, and what was heard."""
    heard = judge().transcribe(waveforms)
    normalize = judge().processor.tokenizer.normalize
    figures = speech_test.error_rate([normalize(text) for text in texts], [normalize(text) for text in heard])
    return figures | predicted_mos(waveforms) | {"heard": list(zip(texts, heard, strict=True))}


def predicted_mos(waveforms: Sequence[NDArray[np.float32]]) -> dict[str, Any]:
    """Return the mean of Distill-MOS's scores, and its standard error."""
    return mean_mos(mos_scores(waveforms))


def mos_scores(waveforms: Sequence[NDArray[np.float32]]) -> NDArray[np.float64]:
    """Return Distill-MOS's score of each waveform."""
    sounds = [Sound(samples, JUDGE_RATE) for samples in waveforms]
    return np.array(MOSModel(DISTILLMOS, "The MOS model").predict_many(sounds))


def mean_mos(scores: NDArray[np.float64]) -> dict[str, Any]:
    """Return the mean of some scores, or of their differences, and its standard error."""
    return {
        "mos": round(float(np.mean(scores)), 3),
        "mos_standard_error": round(float(np.std(scores) / np.sqrt(len(scores))), 3),
    }


def prepared(corpora: Path, work: Path) -> Path:
    """Prepare the training sentences, once, and return the folder of their shards."""
    corpus, shards = corpora / "sentences/train", work / "shards"
    once(
        work / "shards.json",
        lambda: python("-m", "tts_ds", "prepare", corpus, shards, "--sample-rate", RATE, "--language", "en"),
    )
    return shards


def validation_samples(run: Path) -> list[Sample]:
    """Return the validation clips that a run stored."""
    stored = ValidationSet.open(RunFolder(run).held_out)
    return [parse_sample(span) for span in stored.spans(range(len(stored.origins)))]


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    """Prepare the corpus, train the recipe, speak the test sentences, and return the times and error rates."""
    work = arguments.work
    shards, rows = prepared(arguments.corpora, work), sentence_rows("test")
    texts = arguments.texts.read_text(encoding="utf-8").splitlines() if arguments.texts else [text for _, text in rows]

    trial = work / folder_name(arguments.recipe, arguments.overrides)
    run = trial / "run"
    times = speech_test.timed_run(arguments, shards, trial)
    if arguments.held_out:
        texts = [sample.text for sample in validation_samples(run)]
    speech = trial / folder_name(arguments.synth, texts)
    found = once(
        speech / "heard.json", lambda: scored(texts, spoken(run, texts, speech, *shlex.split(arguments.synth)))
    )
    figures = {"texts": len(texts), **times, **{name: value for name, value in found.items() if name != "heard"}}
    if arguments.floor:
        recordings = [through_vocoder(Path(audio), FLOOR_MEL) for audio, _ in rows]
        figures["floor"] = once(work / "floor.json", lambda: scored([text for _, text in rows], recordings))["wer"]
    return figures | {"run": str(run)}


def main() -> int:
    parser = speech_test.make_parser(__doc__, default_recipe="flow-mini")
    parser.add_argument("--texts", type=Path, help="a file of other sentences to speak, one a line")
    parser.add_argument("--held-out", action="store_true", help="speak the run's validation sentences instead")
    parser.add_argument("--floor", action="store_true", help="also judge the recordings, through a mel and Griffin-Lim")
    arguments = speech_test.parse(parser, needed="sentences/test/metadata.csv")
    return speech_test.conclude(arguments, measure(arguments), MAX_SECONDS, MAX_WER)


if __name__ == "__main__":
    sys.exit(main())
