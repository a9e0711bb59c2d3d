"""Writes speech to files, but never over a recording, and never among the files of an earlier, longer list."""

import re
from collections.abc import Sequence
from pathlib import Path

import av

from tts_ds.audio.decode import resample, write_wav
from tts_ds.audio.encoding import Encoder, output_rate
from tts_ds.audio.samples import Samples
from tts_ds.config.flags import FILE_FORMATS
from tts_ds.errors import UserError
from tts_ds.utils.files import write_atomically

_NUMBERED = re.compile(rf"\d{{5,}}\.({'|'.join(FILE_FORMATS)})")
# It tells speech from a recording. In a WAV file the tag follows the samples, so the header stays the plain one.
SPEECH_COMMENT = "synthesized by tts_ds"


def format_of(path: Path) -> str:
    """Return the audio format that a file's ending names, or raise UserError."""
    if (name := path.suffix.lower().removeprefix(".")) not in FILE_FORMATS:
        endings = ", ".join(f".{name}" for name in FILE_FORMATS)
        raise UserError(f"{path} does not name an audio format. Give a name that ends in one of {endings}.")
    return name


def write_speech(path: Path, samples: Samples, sample_rate: int, wanted_rate: int | None = None) -> None:
    """Write a file that is tagged as synthesized speech, in the format of its ending and at any other rate."""
    name = format_of(path)
    rate = output_rate(name, wanted_rate, sample_rate)
    check_replaceable(path)
    if name == "wav":
        write_wav(path, resample(samples, sample_rate, rate), rate, SPEECH_COMMENT)
        return
    content = Encoder(name, sample_rate, rate, SPEECH_COMMENT, is_file=True).encode(samples, is_last=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be written ({error}). Name a file in a folder you can write to.") from error


def check_replaceable(path: Path) -> None:
    """Raise UserError if the path holds anything but an empty file or speech that tts_ds wrote."""
    if path.exists() and not _is_speech_or_empty(path):
        raise UserError(f"{path} exists and is not speech from tts_ds, so it is not replaced. Give another name.")


def check_folder(folder: Path, paths: Sequence[Path]) -> None:
    """Raise UserError unless the numbered files `paths` can be written without harm, and leave no stale ones beside."""
    for path in paths:
        check_replaceable(path)
    names = {path.name for path in paths}
    if stale := [path for path in folder.glob("*.*") if _NUMBERED.fullmatch(path.name) and path.name not in names]:
        raise UserError(
            f"{folder} holds {min(stale).name} from a longer list of texts or in another format, which would be left "
            "among the new files. Give a new or empty folder."
        )


def _is_speech_or_empty(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return path.is_file()
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            tagged = [container.metadata, *(stream.metadata for stream in container.streams)]
            return any(SPEECH_COMMENT in tags.values() for tags in tagged)
    except (av.FFmpegError, OSError, ValueError):
        return False
