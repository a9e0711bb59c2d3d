"""The report's audio samples and pictures, embedded as data URLs. Missing or damaged files are left out."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from PIL import Image

from tts_ds.evaluation import takes as evaluation_takes
from tts_ds.evaluation.metrics import ExampleClip
from tts_ds.monitor import plots, sample_folder
from tts_ds.monitor.results import Probe
from tts_ds.monitor.sample_folder import SpokenSample
from tts_ds.report.downsample import spread
from tts_ds.runs.folder import RunFolder

_MOST_PROBES = 7
_MOST_CLIPS = 12
# The most generated samples of all texts together, which keeps the page small.
_MOST_SAMPLES = 28
_MOST_SECONDS = 30
_MP3_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)


@dataclass(frozen=True)
class Player:
    """An audio player with its pictures: a text as spoken at one update, or its real recording if `probe` is None."""

    probe: Probe | None
    audio: str | None
    mel: str | None
    alignment: str | None = None
    # The name of the run, on a page that compares several.
    run: str = ""


@dataclass(frozen=True)
class Exhibit:
    """A validation text with its recording and the model's samples of it, shown as one card."""

    text: str
    source: str
    players: list[Player]
    group: str = ""


@dataclass(frozen=True)
class Clone:
    """A clip from an evaluation, with the audio of its prompt, target and result wherever that was saved."""

    example: ExampleClip
    audio: dict[str, str]


def clones(run: RunFolder, update: int) -> list[Clone]:
    """Return the first few clips whose audio the evaluation at this update saved."""
    return [
        Clone(take.example, {role: url for role, path in take.files.items() if (url := _audio(path))})
        for take in evaluation_takes.read(run, update)[:_MOST_CLIPS]
    ]


def gallery(run: RunFolder, probes: Sequence[Probe]) -> list[Exhibit]:
    """Return a card for each text of the newest samples, showing how it sounded at a few updates, newest first.

    Samples are found through the lines of monitor.jsonl, which leaves out the folders of updates that a resume has
    undone.
    """
    spoken = [(probe, samples) for probe in probes if (samples := sample_folder.read(run, probe.update))]
    if not spoken:
        return []
    clips = spoken[-1][1][:_MOST_CLIPS]
    shown = spread(spoken, min(_MOST_PROBES, _MOST_SAMPLES // len(clips)))[::-1]
    return [_exhibit(newest, shown) for newest in clips]


def recording_of(sample: SpokenSample) -> Player:
    """Return the player of the real recording that belongs to a sample."""
    return Player(None, _audio(sample.file("-real.wav")), _picture(sample.file("-real-mel.png")))


def speech_of(sample: SpokenSample, probe: Probe | None) -> Player:
    """Return the player of the speech that the model generated for a sample."""
    pictures = _picture(sample.file("-mel.png")), _picture(sample.file("-alignment.png"))
    return Player(probe, _audio(sample.file(".wav")), *pictures)


def _exhibit(newest: SpokenSample, shown: Sequence[tuple[Probe, list[SpokenSample]]]) -> Exhibit:
    players = [recording_of(newest)]
    for probe, samples in shown:
        # A clip's number changes with monitor.samples, which a resume may alter.
        for sample in samples:
            if (sample.text, sample.source) == (newest.text, newest.source):
                players.append(speech_of(sample, probe))
                break
    return Exhibit(newest.text, newest.source, players, newest.group)


def _audio(path: Path) -> str | None:
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            samples, rate = file.read(_MOST_SECONDS * file.samplerate, dtype="float32"), file.samplerate
    except (OSError, soundfile.SoundFileError):
        return None
    return playable(samples, rate) if len(samples) else None


def playable(samples: NDArray[np.float32], rate: int) -> str:
    """Return a waveform as the data URL of an MP3, resampled to a rate that MP3 supports."""
    stored = next((mp3_rate for mp3_rate in _MP3_RATES if mp3_rate >= rate), _MP3_RATES[-1])
    packed = io.BytesIO()
    soundfile.write(packed, soxr.resample(samples, rate, stored), stored, format="MP3")
    return _data_url("audio/mpeg", packed)


def _picture(path: Path) -> str | None:
    packed = io.BytesIO()
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            picture.convert("RGB").resize(plots.SIZE).save(packed, "WEBP", quality=80)
    except OSError:
        return None
    return _data_url("image/webp", packed)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
