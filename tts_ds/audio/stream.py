"""A long file as blocks of mono samples, at the times that `read_segment` finds again."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tts_ds.audio.containers import is_cut_short
from tts_ds.audio.decode import AudioError, av_pieces, av_stream, opened, sound_file
from tts_ds.audio.samples import mixed

_BLOCK_SECONDS = 5


def read_blocks(path: Path, sample_rate: int) -> Iterator[NDArray[np.float32]]:
    """Damage raises an AudioError once the blocks before it have been given."""
    with opened(path) as file:
        is_damaged, resampler = is_cut_short(file), None
        for channels, rate in _blocks(file):
            resampler = resampler or soxr.ResampleStream(rate, sample_rate, 1)
            yield resampler.resample_chunk(np.nan_to_num(mixed(channels), posinf=0, neginf=0))
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        if is_damaged:
            raise AudioError("truncated_audio", "the file ends before its audio does")


def _blocks(file: BinaryIO) -> Iterator[tuple[NDArray[np.float32], int]]:
    """Each is (channels, samples), and its rate."""
    if sound := sound_file(file):
        with sound:
            # soundfile would seek after each read, and an MP3's decoder then garbles the next 0.3 s.
            sound.seekable = lambda: False
            try:
                while len(block := sound.read(_BLOCK_SECONDS * sound.samplerate, "float32", always_2d=True)):
                    yield block.T, sound.samplerate
            except soundfile.SoundFileError as error:
                raise AudioError("truncated_audio", "it is cut off or damaged partway through") from error
        return
    with av_stream(file) as stream:
        pieces = av_pieces(stream, stream.container.demux(stream), None)
        for _, block in groupby(pieces, lambda piece: piece[0] // (_BLOCK_SECONDS * stream.rate)):
            yield np.concatenate([piece for _, piece in block], axis=1), stream.rate


def stated_seconds(path: Path) -> float | None:
    """An estimate, for showing progress."""
    with suppress(AudioError), opened(path) as file, av_stream(file) as stream:
        return (stream.container.duration or 0) / 1e6 or None
    return None
