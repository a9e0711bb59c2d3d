"""Small audio files and corpora, made on the spot."""

import io
import os
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from tts_ds.data.format.sample import parse_sample


def tone(seconds=0.5, rate=8000, hertz=440.0):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def audio_bytes(samples, rate=8000, container="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=container, subtype=subtype)
    return file.getvalue()


def av_bytes(samples, rate, container, codec, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def write_tones(folder, count):
    """A pipe list in which clip n says "clip n" at 200 + 20 n Hz. The lengths are in no order."""
    (folder / "wavs").mkdir(parents=True)
    rows = ["audio_file|text|speaker"]
    for number in range(count):
        name = f"wavs/take 2.{number}.wav"
        (folder / name).write_bytes(audio_bytes(tone(0.4 + number * 7 % 11 / 20, hertz=200 + 20 * number)))
        rows.append(f"{name}|clip {number}|speaker{number % 3}")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")
    return folder


def span_of(index, row):
    tar = Path(index.shard_location(int(index.shard_numbers(np.array(row))))).read_bytes()
    start = int(index["offset"][row])
    return tar[start : start + int(index["size"][row])]


def samples_of(index):
    return [parse_sample(span_of(index, row)) for row in range(len(index))]


def real_corpus(name):
    if not os.environ.get("TTS_DS_CORPORA"):
        pytest.skip("TTS_DS_CORPORA does not name a folder of real speech")
    return Path(os.environ["TTS_DS_CORPORA"], name)
