"""Reading a long file as blocks of mono samples, at the same times that `read_segment` seeks to."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tts_ds.audio.containers import is_cut_short, unread_offset
from tts_ds.audio.decode import AudioError, av_pieces, av_stream, opened, sound_file
from tts_ds.audio.samples import mixed

# The reason for a file that has lost audio from its middle. The times of all blocks after the gap are then wrong.
MISTIMED = "mistimed_audio"
# Damage costs the block that it lies in.
_BLOCK_SECONDS = 1
# An encoder's delay and padding can make a whole file decode this much shorter than its header says.
_SLACK_SECONDS = 0.5
_DAMAGED = "it is cut off or damaged partway through"

# Samples as (channels, samples), and their rate.
_Block = tuple[NDArray[np.float32], int]


def read_blocks(path: Path, sample_rate: int) -> Iterator[NDArray[np.float32]]:
    """Yield all of a file's audio. If some of it cannot be read, yield what comes before, and raise an AudioError."""
    with opened(path) as file:
        is_truncated, unread = is_cut_short(file), unread_offset(file)
        sound = sound_file(file)
        blocks = _soundfile_blocks(sound, is_truncated) if sound else _av_blocks(file, unread)
        resampler = None
        for channels, rate in blocks:
            resampler = resampler or soxr.ResampleStream(rate, sample_rate, 1)
            yield resampler.resample_chunk(np.nan_to_num(mixed(channels), posinf=0, neginf=0))
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        if unread:
            raise AudioError(
                "unread_audio",
                f"more audio follows its stated end, from byte {unread:,}, as when files are joined end to end. "
                "Give each part as a file of its own",
            )
        if is_truncated:
            raise AudioError("truncated_audio", "the file ends before its audio does")


def stated_seconds(path: Path) -> float | None:
    """Return an estimate of a file's length, for showing progress."""
    with suppress(AudioError), opened(path) as file, av_stream(file) as stream:
        return (stream.container.duration or 0) / 1e6 or None
    return None


def _soundfile_blocks(sound: soundfile.SoundFile, is_truncated: bool) -> Iterator[_Block]:
    with sound:
        # soundfile would seek after each read, and an MP3's decoder then garbles the next 0.3 s.
        sound.seekable = lambda: False
        rate, decoded = sound.samplerate, 0
        try:
            while len(block := sound.read(_BLOCK_SECONDS * rate, "float32", always_2d=True)):
                decoded += len(block)
                yield block.T, rate
        except soundfile.SoundFileError as error:
            raise AudioError("truncated_audio", _DAMAGED) from error
        # An Ogg file's last page states its length, and the decoder passes over damaged pages before it.
        if sound.format == "OGG" and not is_truncated and decoded < sound.frames - 0.05 * rate:
            raise AudioError(MISTIMED, f"{(sound.frames - decoded) / rate:.1f} s are missing within it. Copy it again")
        _check_length(decoded / rate, sound.frames / rate)


def _av_blocks(file: BinaryIO, end_offset: int | None) -> Iterator[_Block]:
    import av

    with av_stream(file) as stream:
        rate, packets = stream.codec_context.sample_rate, stream.container.demux(stream)
        if end_offset:
            packets = takewhile(lambda packet: (packet.pos or 0) < end_offset, packets)
        pending, yielded, decoded = [], 0, 0
        try:
            for position, piece in av_pieces(stream, packets, None):
                pending.append(piece)
                decoded = position + piece.shape[1]
                if decoded - yielded >= _BLOCK_SECONDS * rate:
                    yield np.concatenate(pending, axis=1), rate
                    pending, yielded = [], decoded
        except (av.FFmpegError, ValueError) as error:
            if not yielded:
                raise
            raise AudioError("truncated_audio", _DAMAGED) from error
        if pending:
            yield np.concatenate(pending, axis=1), rate
        # FFmpeg only estimates the length of a stream in other containers.
        if stream.container.format.name.startswith("mov"):
            _check_length(decoded / rate, float((stream.duration or 0) * stream.time_base))


def _check_length(decoded_seconds: float, stated: float) -> None:
    if decoded_seconds < stated - _SLACK_SECONDS:
        raise AudioError("truncated_audio", f"it holds {decoded_seconds:.1f} s of a stated {stated:.1f} s")
