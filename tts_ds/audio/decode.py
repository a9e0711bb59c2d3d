"""Decodes audio files to mono samples, and encodes them. soundfile reads what it can, and PyAV the rest (M4A, WebM)."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tts_ds.audio.containers import is_cut_short, mp3_states_length, packets_from
from tts_ds.audio.samples import mixed, within_full_scale
from tts_ds.audio.segment import Segment
from tts_ds.errors import UserError
from tts_ds.utils.files import write_atomically

# FFmpeg also knows playlists, which would have it open other files and hosts. These hold audio alone.
_AV_EXTENSIONS = {
    "mov": "m4a", "matroska": "webm", "aac": "aac", "mp3": "mp3", "ogg": "ogg", "flac": "flac",
    "wav": "wav", "aiff": "aiff", "asf": "wma", "amr": "amr", "wv": "wv", "nistsphere": "sph",
}  # fmt: skip
_LOSSY_CODECS = frozenset({"mpeg_layer_iii", "mp3", "mp3float", "vorbis", "opus", "aac", "wmav2", "amrnb", "amrwb"})
_WHOLE_NUMBER_CODECS = ("pcm_16", "pcm_24")
# libsndfile reports a huge count for a stream of unknown length.
_MOST_FRAMES = 2**31
# An encoder's delay and padding can make a whole file decode this much shorter than it says.
_SLACK_SECONDS = 0.2
# A lossy frame leans on those before it, so decoding starts this far ahead of a segment.
_RUN_UP_SECONDS = 0.5
# Times in a list are rounded.
_SAME_LENGTH_SECONDS = 0.05
_FIXES = dict.fromkeys(("too_short", "too_long", "silent_audio"), "Give a recording of a few seconds of speech.")
_FIXES["text_mismatch"] = "Give exactly the words that are said in it."


class AudioError(UserError):
    """An error for audio that cannot be used. `reason` is a short name to count by, such as `truncated_audio`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        self.name = "The audio"

    def __str__(self) -> str:
        fix = _FIXES.get(self.reason, "Give a whole WAV, FLAC, MP3, Ogg or M4A file.")
        return f"{self.name} cannot be used: {self.detail}. {fix}"


@dataclass(frozen=True)
class Recording:
    """Mono samples at the file's own rate, and how the file stored them."""

    samples: NDArray[np.float32]
    sample_rate: int
    channels: int
    extension: str
    codec: str

    @property
    def lossy(self) -> bool:
        return self.codec in _LOSSY_CODECS

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate


def decode(source: bytes | Path, sample_rate: int) -> NDArray[np.float32]:
    """Decode an audio file to mono samples at `sample_rate`. It is safe to call from several threads."""
    recording = read_recording(source)
    return resample(recording.samples, recording.sample_rate, sample_rate)


def read_recording(source: bytes | Path, max_seconds: float = math.inf) -> Recording:
    """Decode a file. One whose header says that it is longer than `max_seconds` is refused undecoded."""
    with opened(source) as file:
        if is_cut_short(file):
            raise AudioError("truncated_audio", "the file ends before its audio does")
        recording = _read_with_soundfile(file, max_seconds) or _read_with_av(file, max_seconds)
        if not len(recording.samples):
            raise AudioError("empty_audio", "it has no samples")
        return _checked_finite(recording)


def read_segment(source: bytes | Path, segment: Segment, max_seconds: float = math.inf) -> Recording:
    """Decode a stretch of a file, by seeking to it. Damage elsewhere in the file does not matter."""
    with opened(source) as file:
        if segment.seconds < math.inf and segment.overrun_seconds < math.inf:
            _check_not_too_long(segment.seconds, max_seconds)
        # A little past the limit is enough to tell that an open-ended segment is too long.
        wanted = replace(segment, seconds=min(segment.seconds, max_seconds + _SLACK_SECONDS))
        recording = _seek_with_soundfile(file, wanted) or _seek_with_av(file, wanted)
        _check_not_too_long(round(recording.seconds, 3), max_seconds)
        if not len(recording.samples):
            raise AudioError("truncated_audio", f"the recording ends before the segment starts, at {segment.start:g} s")
        lacking = segment.seconds - recording.seconds
        if segment.overrun_seconds < lacking < math.inf or (lacking > 0.01 and is_cut_short(file)):
            end = segment.start + recording.seconds
            raise AudioError("truncated_audio", f"the recording stops at {end:.2f} s, before the segment ends")
        return _checked_finite(recording)


def read_uncut(source: bytes | Path, seconds: float, max_seconds: float) -> Recording | None:
    """Decode a whole file if it lasts about `seconds`, and else return None. A long one is told from its header."""
    try:
        recording = read_recording(source, min(seconds + _SLACK_SECONDS, max_seconds))
    except AudioError:
        return None
    slack = _SLACK_SECONDS if recording.lossy else _SAME_LENGTH_SECONDS
    return recording if abs(recording.seconds - seconds) <= slack else None


def resample(samples: NDArray[np.float32], from_rate: int, to_rate: int) -> NDArray[np.float32]:
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)


def encode(samples: NDArray[np.floating], sample_rate: int, container: str, comment: str = "") -> bytes:
    """Return mono samples as the bytes of a 16-bit FLAC or WAV file.

    Samples that came from 16 bits are kept exactly.
    """
    levels = np.clip(np.rint(np.nan_to_num(samples) * 32768.0), -32768, 32767).astype(np.int16)
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", sample_rate, 1, "PCM_16", format=container) as sound:
        sound.write(levels)
        if comment:
            sound.comment = comment
    return file.getvalue()


def write_wav(path: Path | str, samples: NDArray[np.floating], sample_rate: int, comment: str = "") -> None:
    """Write (samples,) as a 16-bit WAV file, making its folder if need be. Values past ±1 are clipped."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encode(np.asarray(samples, np.float32), sample_rate, "WAV", comment))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be written ({error}). Name a file in a folder you can write to.") from error


@contextmanager
def opened(source: bytes | Path) -> Iterator[BinaryIO]:
    """Open an audio file or its bytes for reading, and turn any failure inside the block into an AudioError."""
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            if not file.read(1):
                raise AudioError("empty_audio", "the file is empty")
            file.seek(0)
            yield file
    except AudioError as error:
        _named(error, source)
        raise
    except OSError as error:
        reason = "missing_audio" if isinstance(error, FileNotFoundError) else "unreadable_audio"
        raise _named(AudioError(reason, (error.strerror or str(error)).lower()), source) from error
    except (ValueError, RuntimeError, OverflowError) as error:
        raise _named(AudioError("unreadable_audio", f"its decoder failed ({error})"), source) from error


def _named(error: AudioError, source: bytes | Path) -> AudioError:
    if isinstance(source, Path):
        error.name = str(source)
    return error


def sound_file(file: BinaryIO) -> soundfile.SoundFile | None:
    """Open a file with soundfile, or return None if soundfile cannot read all of it and PyAV must."""
    counted = mp3_states_length(file)
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file)
    except (soundfile.SoundFileError, TypeError):  # TypeError: a file named .raw
        return None
    # libsndfile stops at the length that it guessed, which would cut the end off such an MP3.
    if not 0 < sound.frames < _MOST_FRAMES or (sound.format == "MP3" and not counted):
        sound.close()
        return None
    return sound


def _read_with_soundfile(file: BinaryIO, max_seconds: float) -> Recording | None:
    if (sound := sound_file(file)) is None:
        return None
    with sound:
        stated_seconds = sound.frames / sound.samplerate
        _check_not_too_long(stated_seconds, max_seconds)
        try:
            # Some codecs, such as GSM, cannot seek, and must be told how much to read.
            samples = sound.read(sound.frames, dtype="float32")
        except soundfile.SoundFileError as error:
            raise AudioError("truncated_audio", "it is cut off or damaged partway through") from error
        mono = samples if samples.ndim == 1 else mixed(samples.T)
        recording = Recording(mono, sound.samplerate, sound.channels, sound.format.lower(), sound.subtype.lower())
    _check_complete(recording, stated_seconds)
    return recording


def _seek_with_soundfile(file: BinaryIO, segment: Segment) -> Recording | None:
    if (sound := sound_file(file)) is None:
        return None
    with sound:
        rate, codec = sound.samplerate, sound.subtype.lower()
        first, end = (round(min(time * rate, sound.frames)) for time in (segment.start, segment.end))
        run_up = min(first, round(_RUN_UP_SECONDS * rate)) if codec in _LOSSY_CODECS else 0
        samples = np.zeros((0, sound.channels), np.float32)
        try:
            if first < end:
                _go_to(sound, first - run_up)
                samples = sound.read(run_up + end - first, dtype="float32", always_2d=True)[run_up:]
        except soundfile.SoundFileError as error:
            raise AudioError("truncated_audio", "it is cut off or damaged partway through") from error
        return Recording(_mono(samples.T, segment.channel), rate, sound.channels, sound.format.lower(), codec)


def _go_to(sound: soundfile.SoundFile, frame: int) -> None:
    if sound.seekable():
        sound.seek(frame)
        return
    for done in range(0, frame, sound.samplerate):
        sound.read(min(sound.samplerate, frame - done), dtype="int16")


@contextmanager
def av_stream(file: BinaryIO) -> Iterator[Any]:
    """Open a file with PyAV, and yield its first audio stream."""
    import av  # slow to load, and most corpora never need it

    file.seek(0)
    options = {"format_whitelist": ",".join(_AV_EXTENSIONS)}
    try:
        with av.open(file, "r", container_options=options) as container:
            if not container.streams.audio or not getattr(container.streams.audio[0].codec_context, "rate", 0):
                raise AudioError("unreadable_audio", "it holds no audio in a known format")
            yield container.streams.audio[0]
    except (av.FFmpegError, ValueError) as error:
        raise AudioError("unreadable_audio", "it is damaged, or not in a known audio format") from error


def _read_with_av(file: BinaryIO, max_seconds: float) -> Recording:
    import av

    with av_stream(file) as stream:
        container = stream.container
        extension = _AV_EXTENSIONS[container.format.name.split(",")[0]]
        # Bare streams have no header, and FFmpeg only estimates their length.
        stated_seconds = (container.duration or 0) / av.time_base if extension in ("m4a", "webm") else 0.0
        if len(container.streams) > 1:
            stated_seconds = float((stream.duration or 0) * stream.time_base) if stated_seconds else 0.0
        _check_not_too_long(stated_seconds - _SLACK_SECONDS, max_seconds)
        codec, pieces, count = stream.codec_context, [], 0
        rate = codec.sample_rate
        to_float = av.AudioResampler(format="fltp", rate=rate)
        for frame in av_frames(container.demux(stream), to_float):
            pieces.append(frame.to_ndarray())
            count += frame.samples
            _check_not_too_long(count / rate, max_seconds)
        recording = Recording(_joined(pieces), rate, codec.channels, extension, codec.name)
    _check_complete(recording, stated_seconds)
    return recording


def _seek_with_av(file: BinaryIO, segment: Segment) -> Recording:
    with av_stream(file) as stream:
        container, codec = stream.container, stream.codec_context
        rate = codec.sample_rate
        extension = _AV_EXTENSIONS[container.format.name.split(",")[0]]
        packets, origin = container.demux(stream), None
        if segment.start > _RUN_UP_SECONDS:
            # The first frame's time. The start that a WebM states can be a frame later.
            origin = next((frame.time or 0 for frame in container.decode(stream)), 0)
            run_up = int((origin + segment.start - _RUN_UP_SECONDS) / stream.time_base)
            # In a bare stream FFmpeg would guess the place from the bit rate. Passing over packets is exact.
            if extension not in ("mp3", "aac"):
                container.seek(run_up, stream=stream)
            elif isinstance(getattr(file, "name", None), str):
                packets = packets_from(Path(file.name), container.format.name, run_up, stream)
            packets = dropwhile(lambda packet: packet.pts is not None and packet.pts < run_up, packets)
        pieces, (first, end) = [], (round(segment.start * rate), round(min(segment.end * rate, 2**62)))
        for position, piece in av_pieces(stream, packets, origin):
            if position >= end:
                break
            pieces.append(piece[:, max(0, first - position) : end - position])
        return Recording(_joined(pieces, segment.channel), rate, codec.channels, extension, codec.name)


def av_pieces(stream: Any, packets: Iterator[Any], origin: float | None) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Decode packets, and yield each piece's first sample's index with its (channels, samples) audio.

    Indexes count from the time `origin`, or from the first piece if that is None.

    A video's sound can have gaps and overlaps. They become silence and are cut out, so that its times hold.
    """
    import av

    rate, position = stream.codec_context.sample_rate, None
    is_timed = stream.container.format.name.startswith(("mov", "matroska"))
    for frame in av_frames(packets, av.AudioResampler(format="fltp", rate=rate)):
        origin = (frame.time or 0) if origin is None else origin
        stated, piece = round(((frame.time or 0) - origin) * rate), frame.to_ndarray()
        position = stated if position is None else position
        if is_timed and frame.time is not None and abs(stated - position) > _SAME_LENGTH_SECONDS * rate:
            for start in range(position, stated, rate):
                yield start, np.zeros((len(piece), min(rate, stated - start)), np.float32)
            piece, position = piece[:, max(0, position - stated) :], max(position, stated)
        yield position, piece
        position += piece.shape[1]


def av_frames(packets: Iterator[Any], resampler: Any) -> Iterator[Any]:
    """Decode packets, and yield their frames as the PyAV `resampler` converts them."""
    for packet in packets:
        for frame in packet.decode():
            yield from resampler.resample(frame)
    yield from resampler.resample(None)


def _joined(pieces: list[NDArray[np.float32]], only: int | None = None) -> NDArray[np.float32]:
    return _mono(np.concatenate(pieces, axis=1), only) if pieces else np.zeros(0, np.float32)


def _mono(channels: NDArray[np.float32], only: int | None) -> NDArray[np.float32]:
    if only is not None and only >= len(channels):
        raise AudioError("unreadable_audio", f"it has no channel {only}, counting from 0")
    return mixed(channels if only is None else channels[only : only + 1])


def _checked_finite(recording: Recording) -> Recording:
    if recording.codec.startswith(_WHOLE_NUMBER_CODECS):
        return recording
    if not np.isfinite(recording.samples).all():
        raise AudioError("nan_samples", "some samples are NaN or infinite")
    return recording if recording.lossy else replace(recording, samples=within_full_scale(recording.samples))


def _check_not_too_long(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise AudioError("too_long", f"it lasts at least {seconds:.2f} s, and the limit is {max_seconds:g} s")


def _check_complete(recording: Recording, stated_seconds: float) -> None:
    if recording.seconds < stated_seconds - (_SLACK_SECONDS if recording.lossy else 0.01):
        raise AudioError("truncated_audio", f"it holds {recording.seconds:.2f} s of a stated {stated_seconds:.2f} s")
