"""Joins pieces of speech into one, with silences of given lengths between them."""

from collections.abc import Sequence

import numpy as np

from tts_ds.audio.samples import Samples

_FADE_SECONDS = 0.005
_WINDOW_SECONDS = 0.01
# Speech has at least this share of the loudest window's power, which is 30 dB below it.
_QUIETEST_SPEECH = 1e-3


def speech_spans(parts: Sequence[Samples], rate: int) -> list[tuple[int, int]]:
    """Return for each piece of audio the first sample that is loud enough for speech, and the one after the last."""
    width = max(1, round(_WINDOW_SECONDS * rate))
    powers = [np.pad(part, (0, -len(part) % width)).reshape(-1, width).var(axis=1) for part in parts]
    quietest = _QUIETEST_SPEECH * max(power.max(initial=0) for power in powers)
    spans = []
    for part, power in zip(parts, powers, strict=True):
        loud = np.flatnonzero(power >= quietest)
        if len(loud):
            spans.append((int(loud[0]) * width, min(len(part), (int(loud[-1]) + 1) * width)))
        else:
            spans.append((0, len(part)))
    return spans


def joined(parts: Sequence[Samples], silences: Sequence[float], rate: int) -> Samples:
    """Return the pieces of audio joined, with `silences` of so many seconds before each and after the last.

    Both sides of each seam fade to nothing, so that it does not click.
    """
    pieces = []
    for index, part in enumerate(parts):
        part = faded(part, rate, bool(index > 0 or silences[0]), bool(index < len(parts) - 1 or silences[-1]))
        pieces += [np.zeros(round(silences[index] * rate), np.float32), part]
    return np.concatenate([*pieces, np.zeros(round(silences[-1] * rate), np.float32)])


def faded(samples: Samples, rate: int, at_start: bool, at_end: bool) -> Samples:
    """Return a copy of the samples that fades in at its start, or out at its end, or both."""
    samples = samples.copy()
    fade = min(len(samples), round(_FADE_SECONDS * rate))
    ramp = np.arange(fade + 1, dtype=np.float32) / max(1, fade)
    if at_start:
        samples[:fade] *= ramp[:-1]
    if at_end:
        samples[len(samples) - fade :] *= ramp[:0:-1]
    return samples
