"""Reads and checks a user's recording, so that it can prompt a model."""

import io
import os
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from tts_ds.audio.checks import check_recording
from tts_ds.audio.decode import AudioError, Recording, read_recording
from tts_ds.audio.samples import mixed, within_full_scale, without_long_silences
from tts_ds.errors import UserError
from tts_ds.text.sentences import spoken_length
from tts_ds.utils.files import user_path

MAX_PROMPT_SECONDS = 30
# The shortest recording, and the shortest that may be left of it once its silences are trimmed.
_MIN_SECONDS, _MIN_SPOKEN_SECONDS = 0.1, 0.25
# People say about 15 letters a second. A model that copies its prompt's pace needs the words that were said.
_SLOWEST, _FASTEST = 5, 35
_SPARE_SECONDS, _SPARE_LETTERS = 3, 10
_LOWEST_RATE, _HIGHEST_RATE = 4000, 768_000
_MOST_CHANNELS = 8


def prompt_recording(audio: Any, sample_rate: int | None) -> Recording:
    """Return the recording in a path, a file's bytes, a file open for reading, or samples at `sample_rate`."""
    if isinstance(audio, np.ndarray | torch.Tensor):
        return _of_samples(audio, sample_rate)
    if sample_rate is not None:
        raise UserError("sample_rate is for a prompt that is an array of samples. Leave it out for a file.")
    if isinstance(audio, str | os.PathLike):
        return read_recording(user_path(os.fspath(audio)), MAX_PROMPT_SECONDS)
    if hasattr(audio, "read") and not isinstance(audio, io.TextIOBase):
        audio = _whole_content(audio)
    if isinstance(audio, bytes | bytearray | memoryview):
        return read_recording(bytes(audio), MAX_PROMPT_SECONDS)
    raise UserError(
        f"The prompt is a {type(audio).__name__}. Give a file's path or its bytes, a file opened with 'rb', "
        "or an array with its sample_rate."
    )


def _whole_content(file: Any) -> Any:
    """Return what a file holds, also if it has just been written and stands at its end."""
    try:
        if isinstance(file, io.IOBase) and file.seekable():
            file.seek(0)
        return file.read()
    except (OSError, ValueError) as error:
        raise UserError(f"The prompt's file cannot be read ({error}). Give one that is open with 'rb'.") from error


def _of_samples(audio: np.ndarray | torch.Tensor, sample_rate: int | None) -> Recording:
    if not (isinstance(sample_rate, Integral) and _LOWEST_RATE <= sample_rate <= _HIGHEST_RATE):
        raise UserError(f"The prompt is an array, and its sample_rate is {sample_rate}. Give its rate, such as 24000.")
    if isinstance(audio, torch.Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
    # Libraries differ in which axis is the channels.
    channels = audio.T if audio.ndim == 2 and audio.shape[0] > audio.shape[1] else np.atleast_2d(audio)
    is_samples = audio.dtype.kind == "f" or audio.dtype in (np.int16, np.int32)
    if not (is_samples and channels.ndim == 2 and channels.size and len(channels) <= _MOST_CHANNELS):
        raise UserError(f"The prompt is an array of {audio.dtype} with the shape {audio.shape}. Give float samples.")
    if (seconds := channels.shape[1] / sample_rate) > MAX_PROMPT_SECONDS:
        raise AudioError("too_long", f"it lasts {seconds:.1f} s, and the limit is {MAX_PROMPT_SECONDS} s")
    if not np.isfinite(channels).all():
        raise UserError("The prompt's samples are not all finite. Give a recording without NaN or infinity.")
    full_scale = 1 if audio.dtype.kind == "f" else -float(np.iinfo(audio.dtype).min)
    samples = within_full_scale(mixed((channels / full_scale).astype(np.float32)))
    return Recording(samples, int(sample_rate), len(channels), extension="", codec="")


def checked_prompt(recording: Recording, text: str) -> Recording:
    """Check a prompt against its text, which may be empty, and return it without long silences.

    A model would take silence around the words for a slow pace.
    """
    check_recording(recording, "", _MIN_SECONDS)
    spoken = replace(recording, samples=without_long_silences(recording.samples, recording.sample_rate))
    check_recording(spoken, "", _MIN_SPOKEN_SECONDS)
    letters, seconds = spoken_length(text), spoken.seconds
    if text and not (seconds - _SPARE_SECONDS) * _SLOWEST <= letters <= _SPARE_LETTERS + _FASTEST * seconds:
        raise AudioError(
            "text_mismatch",
            f"it has {seconds:.1f} s of speech, and its text of {len(text)} characters is far too "
            f"{'long' if letters > _SLOWEST * seconds else 'short'} for that",
        )
    return spoken
