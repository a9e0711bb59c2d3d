"""Cloning of voices that training never heard, on a **synthetic** corpus of many voices.

    pip install praat-parselmouth
    TTS_DS_CORPORA=DIR python -m benchmarks.quality.unseen_voices [RECIPE] [KEY=VALUE ...] [--work DIR]

Each of 150 voices is the sentences' one reader with another pitch, length of vocal tract, pace and tone, through
Praat. Six more are drawn in the same way, and say the test sentences. Each of their clips prompts another text, and
Resemblyzer tells which voice's prompts the result is nearest to. So it does for four real readers. The last line is
JSON. Needs the extra [eval].
"""

import csv
import json
import math
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import parselmouth
import torch

from benchmarks.common import speech_test
from benchmarks.common.corpora import Rows, sentence_rows
from benchmarks.common.trials import folder_name, once, python
from tts_ds import Synthesizer
from tts_ds.audio.decode import decode, write_wav
from tts_ds.audio.sound import Sound
from tts_ds.clip import Clip
from tts_ds.contract import collator
from tts_ds.nn.durations import duration_deviance
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.pretrained.speaker import Resemblyzer

RATE, TRAINED, UNSEEN, PROMPTS = 16_000, 150, 6, 10
Voices = dict[str, Rows]


def in_voice(samples: np.ndarray, voice: int) -> np.ndarray:
    """Return a recording of the reader as the synthetic voice of this number would have said it."""
    random = np.random.default_rng(voice)
    pitch, tract, pace = np.exp(random.uniform(np.log([95, 0.82, 0.8]), np.log([270, 1.22, 1.25])))
    sound = parselmouth.Sound(samples.astype(np.float64), RATE)
    changed = parselmouth.praat.call(sound, "Change gender", 100, 400, tract, pitch, 1.0, pace).values[0]
    spectrum = np.fft.rfft(changed)
    decibels = np.interp(np.linspace(0, 1, len(spectrum)) ** 0.5, np.linspace(0, 1, 6), random.uniform(-6, 6, 6))
    toned = np.fft.irfft(spectrum * 10 ** (decibels / 20), len(changed))
    return (toned * min(samples.std() / toned.std(), 0.99 / np.abs(toned).max())).astype(np.float32)


def write_corpus(folder: Path, rows: Rows, numbers: range) -> Voices:
    """Write the rows in the numbered voices, which take turns, and return the rows of each voice."""
    voices, lines = defaultdict(list), ["audio_file|text|speaker"]
    for index, (audio, text) in enumerate(rows):
        number = numbers[index % len(numbers)]
        write_wav(path := folder / f"{index:04d}.wav", in_voice(decode(Path(audio), RATE), number), RATE)
        voices[f"synthetic-{number}"].append((str(path), text))
        lines.append(f"{path.name}|{text}|synthetic-{number}")
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return voices


def real_readers() -> Voices:
    """Return the clips of the excerpts' three readers, and of LJ Speech's one."""
    corpora, voices = Path(os.environ["TTS_DS_CORPORA"]), defaultdict(list)
    with (corpora / "excerpts/metadata.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            voices[row["speaker"]].append((str(corpora / "excerpts" / row["file_name"]), row["transcription"]))
    for line in (corpora / "ljspeech/metadata.csv").read_text(encoding="utf-8").splitlines():
        name, _, text = line.split("|")
        voices["LJ Speech"].append((str(next((corpora / "ljspeech/wavs").glob(f"{name}.*"))), text))
    return {name: [row for row in rows if not any(map(str.isdigit, row[1]))][:PROMPTS] for name, rows in voices.items()}


def cloned_share(synthesizer: Synthesizer, voices: Voices) -> float:
    """Return the share of prompted speech whose voice is nearer to its own prompts than to any other voice's."""
    judge, texts = Resemblyzer("This script"), iter(text for _, text in reversed(sentence_rows("test")))
    centres = []
    for rows in voices.values():
        mean = np.mean([judge.embedding(Sound(decode(Path(audio), RATE), RATE)).numpy() for audio, _ in rows], axis=0)
        centres.append(mean / np.linalg.norm(mean))
    hits = []
    for number, rows in enumerate(voices.values()):
        for audio, words in rows:
            (speech,) = synthesizer.speak([next(texts)], synthesizer.prompt(audio, words))
            hits.append(np.argmax(np.stack(centres) @ judge.embedding(Sound(speech, RATE)).numpy()) == number)
    return round(float(np.mean(hits)), 3)


@torch.no_grad()
def duration_losses(synthesizer: Synthesizer, voices: Voices) -> dict[str, float]:
    """Return the durations' loss on each clip after a prompt in its own voice, and after one in another voice."""
    model, cpu = synthesizer.model, torch.device("cpu")
    collate = collator(model.setup, {"mel", "tokens"}, cpu)

    def aligned(audio: str, text: str) -> tuple[tuple[int, ...], torch.Tensor]:
        tokens = synthesizer.tokenizer.encode(text)
        batch = collate([Clip(decode(Path(audio), RATE), text, tokens)])
        frames = Packing(batch.frame_lengths, cpu)
        return tokens, model.timing.fit(Tokens.of_batch(batch), frames.pack(batch.mel), frames).durations.float()

    def loss(prompt: tuple[tuple[int, ...], torch.Tensor], clip: tuple[tuple[int, ...], torch.Tensor]) -> float:
        joined = Tokens.of_texts([prompt[0] + clip[0]], cpu)
        known = torch.cat([prompt[1][:-1], torch.zeros(len(clip[0]) + 1)])
        mean = model.rhythm.mean(joined.with_edges(), model.timing.predict(joined)[0], known)
        # The first token and the last blank take the silence around the clip.
        return float(duration_deviance(clip[1][2:-1], mean[len(prompt[0]) + 2 : -1]).mean())

    clips = [[aligned(*row) for row in rows] for rows in voices.values()]
    own, other = [], []
    for number, of_voice in enumerate(clips):
        for index, clip in enumerate(of_voice):
            own.append(loss(of_voice[index - 1], clip))
            other.append(np.mean([loss(each[index - 1], clip) for each in clips if each is not clips[number]]))
    error = np.std(np.subtract(other, own)) / math.sqrt(len(own))
    figures = {"own prompt": np.mean(own), "another's": np.mean(other), "standard error of the gap": error}
    return {name: round(float(value), 4) for name, value in figures.items()}


def main() -> None:
    arguments = speech_test.parse(speech_test.make_parser(__doc__, "flow-voices"), "sentences/test/metadata.csv")
    work, shards = arguments.work, arguments.work / "shards"
    once(work / "train.json", lambda: write_corpus(work / "train", sentence_rows("train"), range(TRAINED)))
    rows, numbers = sentence_rows("test")[: UNSEEN * PROMPTS], range(TRAINED, TRAINED + UNSEEN)
    unseen = once(work / "unseen.json", lambda: write_corpus(work / "unseen", rows, numbers))
    once(work / "shards.json", lambda: python("-m", "tts_ds", "prepare", work / "train", shards, "--language", "en"))
    trial = work / folder_name(arguments.recipe, arguments.overrides)
    figures = dict(speech_test.timed_run(arguments, shards, trial))
    synthesizer = Synthesizer.load(trial / "run")
    figures["unseen synthetic voices"] = cloned_share(synthesizer, unseen)
    figures["durations' loss"] = duration_losses(synthesizer, unseen)
    print(json.dumps(figures), flush=True)
    print(json.dumps(figures | {"unseen real readers": cloned_share(synthesizer, real_readers())}))


if __name__ == "__main__":
    main()
