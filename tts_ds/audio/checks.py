"""The checks that a recording must pass to go with its text, as a clip of a corpus or as a voice prompt."""

import numpy as np

from tts_ds.audio.decode import AudioError, Recording

# An aligner needs a frame for each token.
_FRAME_SECONDS = 0.02
_MOST_CHARACTERS = np.iinfo(np.uint16).max
# 60 dB below full scale.
_SILENT_AMPLITUDE = 1e-3


def check_recording(recording: Recording, text: str, min_seconds: float) -> None:
    """Raise AudioError if a recording is too short, silent, or too short for its text."""
    check_length(recording.seconds, "", min_seconds)
    if float(recording.samples.max()) - float(recording.samples.min()) < 2 * _SILENT_AMPLITUDE:
        raise AudioError("silent_audio", "it never rises above -60 dB")
    check_length(recording.seconds, text, min_seconds)


def check_length(seconds: float, text: str, min_seconds: float) -> None:
    """Raise AudioError if a recording of so many seconds is too short, in itself or for its text."""
    if seconds < min_seconds:
        raise AudioError("too_short", f"it lasts {seconds:.3f} s, and the least is {min_seconds:g} s")
    if len(text) > min(seconds / _FRAME_SECONDS, _MOST_CHARACTERS):
        raise AudioError("more_tokens_than_frames", f"it has {len(text)} characters in {seconds:.2f} s")
