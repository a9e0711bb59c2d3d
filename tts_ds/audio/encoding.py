"""Encodes speech as MP3, Opus, AAC, FLAC, WAV or bare samples, piece by piece as it is made."""

import io
from typing import Any, NamedTuple, cast

import av
import numpy as np
import soxr

from tts_ds.audio.samples import Samples
from tts_ds.errors import UserError

LOWEST_RATE, HIGHEST_RATE = 8000, 48_000


class Format(NamedTuple):
    """FFmpeg's names for an audio format's container and codec, with its media type and any bit rate."""

    container: str
    codec: str
    media_type: str
    bit_rate: int = 0


FORMATS = {
    "mp3": Format("mp3", "libmp3lame", "audio/mpeg", 64_000),
    "opus": Format("ogg", "libopus", "audio/ogg", 48_000),
    "aac": Format("adts", "aac", "audio/aac", 48_000),
    "flac": Format("flac", "flac", "audio/flac"),
    "wav": Format("wav", "pcm_s16le", "audio/wav"),
    "pcm": Format("s16le", "pcm_s16le", "audio/pcm"),
}
# By default an Ogg page would hold back a whole second.
_OGG_OPTIONS = {"page_duration": "100000"}
_OPTIONS = {"flush_packets": "1", "fflags": "+bitexact"}


def output_rate(name: str, wanted: int | None, model_rate: int) -> int:
    """Return the sample rate to write a format at: the wanted one, or else the lowest that keeps the model's sound."""
    if wanted is not None and not LOWEST_RATE <= wanted <= HIGHEST_RATE:
        raise UserError(f"The sample rate is {wanted}. Give one from {LOWEST_RATE} to {HIGHEST_RATE}.")
    if not (rates := sorted(av.Codec(FORMATS[name].codec, "w").audio_rates or ())):
        return wanted or model_rate
    if wanted is None:
        return next((rate for rate in rates if rate >= model_rate), rates[-1])
    if wanted not in rates:
        choices = ", ".join(str(rate) for rate in rates if LOWEST_RATE <= rate <= HIGHEST_RATE)
        raise UserError(f"The sample rate is {wanted}, which {name} cannot hold. Choose from: {choices}.")
    return wanted


class Encoder:
    """Turns pieces of mono samples into the bytes of one audio stream."""

    def __init__(self, name: str, from_rate: int, to_rate: int, comment: str = "", is_file: bool = False) -> None:
        """Begin a stream in one of `FORMATS`.

        With `is_file`, all bytes come from the last call, and so their header can state the length.
        """
        self._output: Any = io.BytesIO() if is_file else _Pipe()
        options = _OPTIONS | (_OGG_OPTIONS if name == "opus" else {})
        self._container = av.open(self._output, "w", FORMATS[name].container, container_options=options)
        settings: dict[str, Any] = {"layout": "mono", "bit_rate": FORMATS[name].bit_rate}
        self._stream = cast(av.AudioStream, self._container.add_stream(FORMATS[name].codec, to_rate, **settings))
        if comment:
            self._container.metadata["comment"] = self._stream.metadata["comment"] = comment
        self._resampler = soxr.ResampleStream(from_rate, to_rate, 1) if from_rate != to_rate else None
        self._rate, self._written = to_rate, 0

    def encode(self, samples: Samples, is_last: bool = False) -> bytes:
        """Take the next samples, and return the bytes that are ready."""
        samples = np.asarray(samples, np.float32)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, is_last)
        if len(samples):
            levels = np.clip(np.rint(samples * 32768.0), -32768, 32767).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(levels[None], "s16", "mono")
            frame.sample_rate, frame.pts = self._rate, self._written
            self._written += len(levels)
            self._container.mux(self._stream.encode(frame))
        if is_last:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        if isinstance(self._output, _Pipe):
            return self._output.take()
        return self._output.getvalue() if is_last else b""


class _Pipe:
    """A file that can only be written forwards, and whose bytes are taken out as they come."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, content: bytes) -> int:
        self._written.append(bytes(content))
        return len(content)

    def take(self) -> bytes:
        content, self._written = b"".join(self._written), []
        return content
