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


def opus(samples, generator):
    options = {"subtype": "OPUS", "compression_level": generator.uniform(0.93, 0.98)}
    soundfile.write(file := io.BytesIO(), np.clip(samples, -1, 1), RATE, format="OGG", **options)
    return soundfile.read(io.BytesIO(file.getvalue()))[0]


def telephone(samples, generator):
    soundfile.write(file := io.BytesIO(), soxr.resample(samples, RATE, 8000).clip(-1, 1), 8000, "ULAW", format="WAV")
    return soxr.resample(soundfile.read(io.BytesIO(file.getvalue()))[0], 8000, RATE)


def padded(samples, generator):
    return np.pad(samples, generator.integers(0, 2 * RATE, 2))


def chime(seconds=1):
    """Return a loud tune of four notes a second, as announcements begin with."""
    times = np.arange(RATE // 4) / RATE
    pitches = [523, 659, 784, 1046, 880, 587, 698, 988, 440, 1175, 622, 831][: 4 * seconds]
    shape = 0.6 * np.exp(-12 * times) * np.minimum(1, 200 * times)
    return np.concatenate([shape * np.sin(2 * np.pi * hertz * times) for hertz in pitches])
