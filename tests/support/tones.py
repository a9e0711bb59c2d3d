"""A small corpus in which each letter is a tone, so that text and audio really belong together."""

import random

import numpy as np
import soundfile

RATE = 8000
LETTERS = "abcdefgh"


def tone_speech(text, rng):
    notes = []
    for letter in text:
        times = np.arange(rng.randint(500, 900)) / RATE
        notes.append(0.3 * np.sin(2 * np.pi * (300 + 350 * LETTERS.index(letter)) * times))
    samples = np.concatenate(notes)
    return samples + np.random.default_rng(rng.getrandbits(32)).normal(0, 0.003, len(samples))


def write_tone_corpus(folder, clips=48, seed=0):
    rng = random.Random(seed)
    (folder / "wavs").mkdir(parents=True)
    rows = ["audio_file|text|speaker"]
    for number in range(clips):
        text = "".join(rng.choices(LETTERS, k=rng.randint(5, 12)))
        soundfile.write(folder / f"wavs/{number:04d}.wav", tone_speech(text, rng), RATE, "PCM_16")
        rows.append(f"wavs/{number:04d}.wav|{text}|voice{number % 3}")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")
    return folder
