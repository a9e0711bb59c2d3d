"""One entry of a corpus becomes the bytes that a shard stores, or the reason why it is skipped."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tts_ds.audio.decode import AudioError, Recording, encode, read_recording, read_segment, resample
from tts_ds.data.corpus import Entry
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.skipped import Skip
from tts_ds.data.shards import AUDIO_EXTENSIONS, Sample

# An aligner needs a frame for each token.
_FRAME_SECONDS = 0.02
_MOST_CHARACTERS = np.iinfo(np.uint16).max
# 60 dB below full scale.
_SILENT_AMPLITUDE = 1e-3


@dataclass(frozen=True)
class Clip:
    sample: Sample
    extension: str
    seconds: float
    audio_hash: int


def make_clip(entry: Entry, sample_rate: int, options: PrepareOptions) -> Clip | Skip:
    def skip(reason: str, detail: str) -> Skip:
        return Skip(entry.line, reason, source, f"{entry.place}: {detail}" if entry.place else detail)

    source = entry.audio
    if entry.problem:
        return skip("malformed_row", entry.problem)
    try:
        if (found := entry.open_audio()) is None:
            return skip("missing_audio", "there is no such file")
        source, file = found
        if not any(symbol.isprintable() and not symbol.isspace() for symbol in entry.text):
            return skip("empty_text", "it has no text")
        if entry.segment:
            recording = read_segment(file, entry.segment, options.max_seconds)
        else:
            recording = read_recording(file, options.max_seconds)
        check_recording(recording, entry.text, options.min_seconds)
        audio, extension, seconds = _stored(recording, None if entry.segment else file, sample_rate)
    except AudioError as error:
        return skip(error.reason, error.detail)
    sample = Sample(audio, entry.text, source, entry.speaker, entry.language)
    return Clip(sample, extension, seconds, audio_hash(recording))


def audio_hash(recording: Recording) -> int:
    """Hashing the samples, not the file, finds a copy in another container or with other tags."""
    return int.from_bytes(hashlib.sha256(recording.samples.tobytes()).digest()[:8], "little")


def check_recording(recording: Recording, text: str, min_seconds: float) -> None:
    """Raises an AudioError if the clip is too short, silent, or too short for its text."""
    seconds = recording.seconds
    if seconds < min_seconds:
        raise AudioError("too_short", f"it lasts {seconds:.3f} s, and the least is {min_seconds:g} s")
    if float(recording.samples.max()) - float(recording.samples.min()) < 2 * _SILENT_AMPLITUDE:
        raise AudioError("silent_audio", "it never rises above -60 dB")
    if len(text) > min(seconds / _FRAME_SECONDS, _MOST_CHARACTERS):
        raise AudioError("more_tokens_than_frames", f"it has {len(text)} characters in {seconds:.2f} s")


def _stored(recording: Recording, file: Path | bytes | None, sample_rate: int) -> tuple[bytes, str, float]:
    """The audio's bytes, extension and length in the shard. `file` is given if the recording is the whole of it."""
    fits = (recording.extension, recording.channels, recording.sample_rate) == ("flac", 1, sample_rate)
    if file is not None and (fits or recording.lossy) and recording.extension in AUDIO_EXTENSIONS:
        size = len(file) if isinstance(file, bytes) else file.stat().st_size
        # A file larger than its plain samples is mostly something else, such as video or cover art.
        if size <= 2 * len(recording.samples) * recording.channels:
            return file if isinstance(file, bytes) else file.read_bytes(), recording.extension, recording.seconds
    # Float files can pass full scale. Turning them down keeps the waveform, where clipping would not.
    samples = recording.samples / max(np.float32(1), np.abs(recording.samples).max())
    samples = resample(samples, recording.sample_rate, sample_rate)
    return encode(samples, sample_rate, "FLAC"), "flac", len(samples) / sample_rate
