"""Named voices: recordings with their words, which a bundle stores so that they can be chosen like speakers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from tts_ds.audio.decode import AudioError, resample
from tts_ds.audio.samples import Samples
from tts_ds.data.corpus.entry import AUDIO_SUFFIXES
from tts_ds.data.corpus.formats import side_by_side
from tts_ds.data.corpus.parsing.folders import Folder, composed
from tts_ds.errors import UserError
from tts_ds.inference.prompts import prompt_recording
from tts_ds.utils.files import user_path

VOICES_FILE = "voices.safetensors"
MOST_VOICES = 1000
# The voice of this name is the default one.
DEFAULT_NAME = "default"


@dataclass(frozen=True)
class Voice:
    """A recording at its model's sample rate, with the words that are said in it."""

    samples: Samples
    text: str


def read_folder(folder: str | Path, sample_rate: int) -> dict[str, Voice]:
    """Read each recording NAME.wav of a folder, in any audio format, with the words in its NAME.txt."""
    path = user_path(folder)
    if not path.is_dir():
        raise UserError(f"--voices is {folder}, which is not a folder. Give one with NAME.wav and NAME.txt for each.")
    listed = Folder.at(path)
    if listed.folders:
        raise UserError(
            f"{path / listed.folders[0]} is a folder, and a voice is one recording. Move it out of {folder}."
        )
    for file in listed.ending_in(*AUDIO_SUFFIXES):
        if (chosen := listed.audio[composed(file.stem)]) != file.name:
            raise UserError(f"{folder} has both {file.name} and {chosen}. Keep the one that {file.stem}.txt is of.")
    entries = list(side_by_side.read(path, None))
    if not 0 < len(entries) <= MOST_VOICES:
        raise UserError(f"{folder} has {len(entries):,} recordings. Give 1 to {MOST_VOICES:,}, each with its NAME.txt.")
    voices = {}
    for entry in entries:
        file = path / entry.audio
        if entry.audio not in listed.files:
            raise UserError(f"{path / entry.origin} has no recording of its name beside it. Add one, or remove it.")
        if entry.problem or not file.stem.isprintable():
            raise UserError(f"{file} cannot be a voice: {entry.problem or 'its name cannot be typed'}.")
        try:
            recording = prompt_recording(file, None)
        except AudioError as error:
            error.name = f"The voice {file}"
            raise
        voices[composed(file.stem)] = Voice(resample(recording.samples, recording.sample_rate, sample_rate), entry.text)
    return voices


def write_voices(folder: Path, voices: Mapping[str, Voice]) -> list[dict[str, str]]:
    """Write the voices' samples into a bundle's folder, and return their entries for its manifest."""
    save_file({str(number): voice.samples for number, voice in enumerate(voices.values())}, folder / VOICES_FILE)
    # safetensors ignores the umask.
    (folder / VOICES_FILE).chmod(folder.stat().st_mode & 0o666)
    return [{"name": name, "text": voice.text} for name, voice in voices.items()]


def stored_voices(folder: Path, entries: Any) -> dict[str, Voice]:
    """Return the voices of a bundle, given their entries in its manifest. Raise ValueError if they are malformed."""
    if not entries:
        return {}
    samples, voices = load_file(folder / VOICES_FILE), {}
    for number, entry in enumerate(entries):
        values = samples[str(number)]
        if not (isinstance(entry["name"], str) and isinstance(entry["text"], str) and values.dtype == np.float32):
            raise ValueError("its voices are of the wrong kind")
        voices[entry["name"]] = Voice(values, entry["text"])
    return voices
