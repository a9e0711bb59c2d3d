"""The samples of a few probes, packed into data URLs. A file that is missing or damaged is left out."""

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
from tts_ds.evaluation.metrics import Example
from tts_ds.monitor import plots, sample_folder
from tts_ds.monitor.results import Probe
from tts_ds.monitor.sample_folder import Sample
from tts_ds.report.downsample import spread
from tts_ds.runs.folder import RunFolder

_MOST_PROBES = 7
_MOST_CLIPS = 12
# Of all exhibits together, which keeps the page small.
_MOST_TAKES = 28
_MOST_SECONDS = 30
_MP3_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)


@dataclass(frozen=True)
class Take:
    """A text as the model spoke it at a probe, or as it was recorded if `probe` is None."""

    probe: Probe | None
    audio: str | None
    mel: str | None
    alignment: str | None = None
    # Its name, where several are compared.
    run: str = ""


@dataclass(frozen=True)
class Exhibit:
    text: str
    source: str
    takes: list[Take]
    group: str = ""


@dataclass(frozen=True)
class Clone:
    """A clip of an evaluation, with its prompt, target and result as far as it has them."""

    example: Example
    audio: dict[str, str]


def clones(run: RunFolder, update: int) -> list[Clone]:
    return [
        Clone(take.example, {role: url for role, path in take.files.items() if (url := _audio(path))})
        for take in evaluation_takes.read(run, update)[:_MOST_CLIPS]
    ]


def gallery(run: RunFolder, probes: Sequence[Probe]) -> list[Exhibit]:
    """Going by the probes leaves out the folders of updates that a resume has undone."""
    spoken = [(probe, samples) for probe in probes if (samples := sample_folder.read(run, probe.update))]
    if not spoken:
        return []
    clips = spoken[-1][1][:_MOST_CLIPS]
    shown = spread(spoken, min(_MOST_PROBES, _MOST_TAKES // len(clips)))[::-1]
    return [_exhibit(newest, shown) for newest in clips]


def recording_of(sample: Sample) -> Take:
    return Take(None, _audio(sample.file("-real.wav")), _picture(sample.file("-real-mel.png")))


def take_of(sample: Sample, probe: Probe | None) -> Take:
    pictures = _picture(sample.file("-mel.png")), _picture(sample.file("-alignment.png"))
    return Take(probe, _audio(sample.file(".wav")), *pictures)


def _exhibit(newest: Sample, shown: Sequence[tuple[Probe, list[Sample]]]) -> Exhibit:
    takes = [recording_of(newest)]
    for probe, samples in shown:
        # A clip's number changes with monitor.samples, which a resume may alter.
        if same := next((it for it in samples if (it.text, it.source) == (newest.text, newest.source)), None):
            takes.append(take_of(same, probe))
    return Exhibit(newest.text, newest.source, takes, newest.group)


def _audio(path: Path) -> str | None:
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            samples, rate = file.read(_MOST_SECONDS * file.samplerate, dtype="float32"), file.samplerate
    except (OSError, soundfile.SoundFileError):
        return None
    return playable(samples, rate) if len(samples) else None


def playable(samples: NDArray[np.float32], rate: int) -> str:
    stored = next((each for each in _MP3_RATES if each >= rate), _MP3_RATES[-1])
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
