"""Whether a model that trained on half noisy clips speaks more cleanly when it is asked for high quality.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.asked_quality [RECIPE] [KEY=VALUE ...] [--work DIR]

Every other training sentence gets white noise at 10 to 25 dB below its speech. The corpus's column `snr` is the
model's data.quality_score, so no predictor of MOS has a part in training. The last line is JSON.
Needs the extra [eval].
"""

import json
import shlex
from pathlib import Path

import numpy as np

from benchmarks.common import speech_test
from benchmarks.common.corpora import sentence_rows
from benchmarks.common.trials import folder_name, once, python, spoken
from benchmarks.quality.sentence_test import RATE, mean_mos, mos_scores
from tts_ds.audio.decode import decode, write_wav

CLEAN_SNR, UPDATES = 50, 1500


def write_corpus(folder: Path) -> None:
    random, lines = np.random.default_rng(0), ["audio_file|text|snr"]
    for index, (audio, text) in enumerate(sentence_rows("train")):
        snr = CLEAN_SNR
        if index % 2:
            samples, snr = decode(Path(audio), RATE), random.uniform(10, 25)
            noise = random.normal(0, samples.std() * 10 ** (-snr / 20), len(samples))
            write_wav(audio := folder / f"{index:04d}.wav", samples + noise, RATE)
        lines.append(f"{audio}|{text}|{snr:.1f}")
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> None:
    arguments = speech_test.parse(speech_test.make_parser(__doc__, "flow-mini"), "sentences/test/metadata.csv")
    work, shards, flags = arguments.work, arguments.work / "shards", ("--language", "en", "--sample-rate", RATE)
    once(work / "corpus.json", lambda: write_corpus(work / "corpus"))
    once(work / "shards.json", lambda: python("-m", "tts_ds", "prepare", work / "corpus", shards, *flags))
    trial = work / folder_name(arguments.recipe, arguments.overrides)
    speech_test.timed_run(arguments, shards, trial, "data.quality_score=snr", f"train.updates={UPDATES}")
    texts, scores = [text for _, text in sentence_rows("test")], {}
    for name, asked in {"unasked": (), "quality 1": ("--quality", "1"), "quality 0": ("--quality", "0")}.items():
        scores[name] = mos_scores(spoken(trial / "run", texts, trial / name, *asked, *shlex.split(arguments.synth)))
    scores["gain of quality 1, sentence by sentence"] = scores["quality 1"] - scores["unasked"]
    print(json.dumps({name: mean_mos(values) for name, values in scores.items()}))


if __name__ == "__main__":
    main()
