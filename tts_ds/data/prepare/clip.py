"""Turning one entry of a corpus into the bytes that a shard stores, or into the reason why it is skipped."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tts_ds.audio.checks import check_recording
from tts_ds.audio.decode import AudioError, Recording, encode, resample
from tts_ds.data.corpus import Entry
from tts_ds.data.format.sample import AUDIO_EXTENSIONS, Sample
from tts_ds.data.prepare.options import HIGHEST_RATE, LOWEST_RATE, PrepareOptions
from tts_ds.data.prepare.skipped import Skip

# Above this sample rate, FLAC takes only multiples of ten.
_HIGHEST_FREE_RATE = 65_535


@dataclass(frozen=True)
class StoredClip:
    """A clip as a shard will hold it, with what the index needs to know of its audio."""

    sample: Sample
    extension: str
    seconds: float
    audio_hash: int
    # The lower of the recorded and the stored sample rate, which bounds the clip's bandwidth.
    sample_rate: int


def make_clip(entry: Entry, options: PrepareOptions) -> StoredClip | Skip:
    """Read and check an entry's audio, and return the clip to store or the reason to skip it."""

    def skip(reason: str, detail: str) -> Skip:
        return Skip(entry.line, reason, source, f"{entry.origin}: {detail}" if entry.origin else detail)

    source = entry.audio
    if entry.problem:
        return skip(entry.reason, entry.problem)
    try:
        if (found := entry.open_audio()) is None:
            return skip("missing_audio", "there is no such file")
        source = found.source
        text = transcript(entry.text, options)
        found, recording = found.read(options.max_seconds)
        source, rate = found.source, options.sample_rate or _storable(recording.sample_rate)
        check_recording(recording, text, options.min_seconds)
        audio, extension, seconds = _stored(recording, None if found.segment else found.file, rate)
    except AudioError as error:
        return skip(error.reason, error.detail)
    sample = Sample(audio, text, source, entry.speaker, entry.language)
    return StoredClip(sample, extension, seconds, audio_hash(recording), min(rate, recording.sample_rate))


def transcript(text: str, options: PrepareOptions) -> str:
    """Return a clip's text, or an empty one if nothing of it shows. Raise AudioError unless such clips are kept."""
    if any(symbol.isprintable() and not symbol.isspace() for symbol in text):
        return text
    if not options.untranscribed:
        raise AudioError("empty_text", "it has no text")
    return ""


def audio_hash(recording: Recording) -> int:
    """Return a 64-bit hash of the samples.

    Unlike one of the file, it finds a copy in another container or with other tags.
    """
    return int.from_bytes(hashlib.sha256(recording.samples.tobytes()).digest()[:8], "little")


def _storable(rate: int) -> int:
    """Return the nearest sample rate that FLAC can store and that `prepare` allows."""
    return min(max(rate + -rate % 10 if rate > _HIGHEST_FREE_RATE else rate, LOWEST_RATE), HIGHEST_RATE)


def _stored(recording: Recording, file: Path | bytes | None, sample_rate: int) -> tuple[bytes, str, float]:
    """Return the bytes, extension and seconds of the audio in the shard.

    `file` is given if the recording is the whole of that file, whose bytes are then kept where they can be.
    """
    fits = (recording.extension, recording.channels, recording.sample_rate) == ("flac", 1, sample_rate)
    if file is not None and (fits or recording.lossy) and recording.extension in AUDIO_EXTENSIONS:
        size = len(file) if isinstance(file, bytes) else file.stat().st_size
        # A file larger than its plain samples is mostly something else, such as video or cover art.
        if size <= 2 * len(recording.samples) * recording.channels:
            return file if isinstance(file, bytes) else file.read_bytes(), recording.extension, recording.seconds
    samples = resample(recording.samples, recording.sample_rate, sample_rate)
    return encode(samples, sample_rate, "FLAC"), "flac", len(samples) / sample_rate
