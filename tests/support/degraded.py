"""Worse copies of a clip, and copies that are as good."""

import io

import numpy as np
import soundfile
import soxr

RATE = 16_000


def noisy(samples, generator):
    return samples + samples.std() * 10 ** (-generator.uniform(5, 20) / 20) * generator.standard_normal(len(samples))


def clipped(samples, generator):
    limit = np.abs(samples).max() * generator.uniform(0.1, 0.4)
    return samples.clip(-limit, limit) / limit * generator.uniform(0.5, 0.99)


def band_limited(samples, generator):
    rate = generator.choice([4000, 6000, 8000])
    return soxr.resample(soxr.resample(samples, RATE, rate), rate, RATE)


def mp3(samples, generator):
    options = {"compression_level": generator.uniform(0.5, 0.9), "bitrate_mode": "CONSTANT"}
    soundfile.write(file := io.BytesIO(), samples, RATE, format="MP3", **options)
    return soundfile.read(io.BytesIO(file.getvalue()))[0]


def quieter(samples, generator):
    return samples * generator.uniform(0.1, 0.7)


def trimmed(samples, generator):
    first, last = (int(generator.uniform(0.02, 0.2) * len(samples)) for _ in range(2))
    return samples[first:-last]


WORSE, COPIES = (noisy, clipped, band_limited), (mp3, quieter, trimmed)


def write_corpus(folder, clips):
    """`clips` maps a name to its samples and text."""
    folder.mkdir(parents=True)
    for name, (samples, _) in clips.items():
        soundfile.write(folder / f"{name}.flac", np.clip(samples, -1, 1), RATE)
    (folder / "metadata.csv").write_text(
        "audio_file|text\n" + "".join(f"{name}.flac|{text}\n" for name, (_, text) in clips.items())
    )
    return folder
