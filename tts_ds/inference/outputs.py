"""Writes speech to files, but never over a recording, and never among the files of an earlier, longer list."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import soundfile
from numpy import float32
from numpy.typing import NDArray

from tts_ds.audio.decode import write_wav
from tts_ds.errors import UserError

_NUMBERED = re.compile(r"\d{5,}\.wav")
# It tells speech from a recording. The tag follows the samples, so the header stays the plain one.
SPEECH_COMMENT = "synthesized by tts_ds"


def write_speech(path: Path, samples: NDArray[float32], sample_rate: int) -> None:
    """Write a WAV file that is tagged as synthesized speech."""
    check_replaceable(path)
    write_wav(path, samples, sample_rate, SPEECH_COMMENT)


def check_replaceable(path: Path) -> None:
    """Raise UserError if the path holds anything but an empty file or speech that tts_ds wrote."""
    if path.exists() and not _is_speech_or_empty(path):
        raise UserError(f"{path} exists and is not speech from tts_ds, so it is not replaced. Give another name.")


def check_folder(folder: Path, paths: Sequence[Path]) -> None:
    """Raise UserError unless the numbered files `paths` can be written without harm, and leave no stale ones beside."""
    for path in paths:
        check_replaceable(path)
    names = {path.name for path in paths}
    if stale := [path for path in folder.glob("*.wav") if _NUMBERED.fullmatch(path.name) and path.name not in names]:
        raise UserError(
            f"{folder} holds {min(stale).name} from a longer list of texts, which would be left among the new files. "
            "Give a new or empty folder."
        )


def _is_speech_or_empty(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return path.is_file()
    try:
        with soundfile.SoundFile(os.fsencode(path)) as sound:
            return sound.comment == SPEECH_COMMENT
    except soundfile.SoundFileError:
        return False
