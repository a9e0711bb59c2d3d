"""Finding where the speaker of a recording changes, and dividing its speech there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tts_ds.pretrained.speaker import Resemblyzer
from tts_ds.segment.pauses import RATE, Span, Window
from tts_ds.segment.voices import FRAMES_A_STEP, ONE_VOICE, Indexes, Voice, VoiceTrack, diarize, likeness

_FRAME = RATE // 100
_FRAME_SECONDS = 0.01
# Voices are compared within this much speech at a time, or up to half as much again at the recording's end.
_BLOCK_SECONDS = 90
# A frame is quiet at the first share of the speech's power. Noise raises that level, up to the second share.
_QUIET, _QUIET_IN_NOISE = 10**-2.3, 10**-1.5
# Sound is loud if it has this share of the speech's power and so many times the noise's, as a mean over these frames.
_LOUD, _LOUD_OVER_NOISE, _LOUD_FRAMES = 0.1, 20, 11
# Loud sound that is shorter than this is the edge of a word, or a click.
_LOUD_SECONDS = 0.2
# Two voices do not overlap if they change this near to a silence.
_NEAR_SILENCE_SECONDS = 0.1
# Voices are compared without their pauses, so a window of 0.4 s hears the next speaker this long before a pause.
_NEAR_PAUSE_SECONDS = 0.2
# The shortest such silence between two words, and where words are not known, so that it may be that of a p or a t.
_SILENCE_BETWEEN_WORDS, _SILENCE_ANYWHERE = 0.04, 0.08
# Without a silence, the voices may overlap. The first length is then dropped on each side of the change, and more up
# to the quietest moment within the second.
_GUARD_SECONDS, _DIP_SECONDS = 0.35, 0.3
# An aligner gives the middle of a letter's frame, which reaches this far to each side.
_LETTER_SECONDS = 0.011
# Speech that is left beside a change counts as part of it if it is shorter than this.
_SCRAP_SECONDS = 0.06


class TurnFinder:
    """Marks who speaks when in one recording. Its speakers and turns are numbered from 0."""

    def __init__(self, model: Resemblyzer) -> None:
        self._model = model
        self._voices: list[Voice] = []
        self._last_speaker, self._last_turn = -1, -1

    def marked(self, windows: Iterable[Window]) -> Iterator[Window]:
        """Yield the stretches of a recording, each with who speaks when in it."""
        held: list[Window] = []
        for window in windows:
            held.append(_with_missed_speech(window))
            ends = np.cumsum([sum(end - start for start, end in waiting.speech) for waiting in held])
            # Some speech stays behind, so that the last block is never a short one.
            if ends[-1] >= 1.5 * _BLOCK_SECONDS:
                count = int(np.searchsorted(ends, _BLOCK_SECONDS)) + 1
                yield from self._marked_block(held[:count])
                held = held[count:]
        if held:
            yield from self._marked_block(held)

    def _marked_block(self, windows: list[Window]) -> Iterator[Window]:
        stretches = [window.cut(*span) for window in windows for span in window.speech]
        pieces = [_frames(stretch) for stretch in stretches]
        times = np.concatenate([_frame_times(stretch) for stretch in stretches])
        middles = np.minimum(np.arange(0, len(times), FRAMES_A_STEP) + FRAMES_A_STEP // 2, len(times) - 1)
        after_pause = np.zeros(len(middles), bool)
        starts = np.cumsum([len(piece) for piece in pieces])[:-1]
        after_pause[np.rint(starts / FRAMES_A_STEP).astype(int).clip(max=len(middles) - 1)] = True

        in_block, embeddings = diarize(self._model, np.concatenate(pieces), after_pause)
        speakers = self._numbers(in_block, embeddings)[in_block]
        turns = self._last_turn + np.cumsum(np.diff(speakers, prepend=self._last_speaker) != 0)
        self._last_speaker, self._last_turn = speakers[-1], turns[-1]
        track = VoiceTrack(times[middles], speakers, turns, embeddings)
        for window in windows:
            yield replace(window, track=track.between(window.speech[0][0], window.speech[-1][1]))

    def _numbers(self, in_block: Indexes, embeddings: NDArray[np.float32]) -> Indexes:
        """Match the speakers in one block of a recording to its earlier ones, and return their distinct numbers."""
        voices = [Voice.of(embeddings[in_block == speaker]) for speaker in range(in_block.max() + 1)]
        numbers = np.full(len(voices), -1)
        if self._voices:
            alike = likeness(*_stacked(voices), *_stacked(self._voices))
            while alike.max() >= ONE_VOICE:
                speaker, number = np.unravel_index(alike.argmax(), alike.shape)
                numbers[speaker] = number
                self._voices[number] += voices[speaker]
                alike[speaker], alike[:, number] = 0, 0
        for speaker in np.flatnonzero(numbers < 0):
            numbers[speaker] = len(self._voices)
            self._voices.append(voices[speaker])
        return numbers


def divided(window: Window, words: Sequence[Span] = ()) -> Window:
    """Return a stretch of a recording whose speech is divided wherever its speaker changes.

    A change in a silence becomes a pause. Any other may hide an overlap, so the speech around it becomes a stretch of
    its own, which is listed as mixed. `words` are the times of the words that an aligner heard. No cut falls in one.
    """
    if window.track is None or not (changes := window.track.changes()):
        return window
    times, power = _frame_times(window), np.square(_frames(window)).mean(1)
    is_speech = _within(times, window.speech)
    may_cut = ~_within(times, [(start - _LETTER_SECONDS, end + _LETTER_SECONDS) for start, end in words])
    level = power[is_speech].mean()
    quiet = np.clip(2 * np.percentile(power, 2), _QUIET * level, _QUIET_IN_NOISE * level)
    shortest = _SILENCE_BETWEEN_WORDS if words else _SILENCE_ANYWHERE
    silences = [span for span in _spans(times, (power < quiet) & may_cut) if span[1] - span[0] >= shortest]
    pauses = _spans(times, ~is_speech)
    smoothed = np.where(may_cut, np.convolve(power, np.ones(3), "same"), np.inf)

    is_mixed = np.zeros(len(times), bool)
    for change in changes:
        near = _near(silences, change, _NEAR_SILENCE_SECONDS) + _near(pauses, change, _NEAR_PAUSE_SECONDS)
        if near:
            is_speech &= ~_within(times, [max(near, key=lambda span: span[1] - span[0])])
        else:
            first, last = (_dip(times, smoothed, is_speech, change, direction) for direction in (-1, 1))
            is_mixed[first : last + 1] = True

    mixed = _spans(times, is_mixed & is_speech)
    clear = [span for span in _spans(times, is_speech & ~is_mixed) if span[1] - span[0] >= _SCRAP_SECONDS]
    return replace(window, speech=sorted(clear + mixed) or window.speech, mixed=_spans(times, is_mixed))


def _near(spans: Iterable[Span], time: float, reach: float) -> list[Span]:
    """Return the spans that are at most `reach` seconds from a time."""
    return [(start, end) for start, end in spans if start - reach <= time <= end + reach]


def _with_missed_speech(window: Window) -> Window:
    """Return a stretch of a recording with all sound as loud as speech marked as speech, so no pause hides a voice.

    The voice detector now and then misses the start of a new speaker's turn, or all of it.
    """
    times, power = _frame_times(window), np.square(_frames(window)).mean(1)
    is_speech = _within(times, window.speech)
    threshold = max(_LOUD * power[is_speech].mean(), _LOUD_OVER_NOISE * np.percentile(power, 2))
    is_loud = np.convolve(power, np.ones(_LOUD_FRAMES) / _LOUD_FRAMES, "same") > threshold
    missed = [span for span in _spans(times, is_loud & ~is_speech) if span[1] - span[0] >= _LOUD_SECONDS]
    if not missed:
        return window
    return replace(window, speech=_spans(times, is_speech | _within(times, missed)))


def _dip(
    times: NDArray[np.float64], power: NDArray[np.float64], is_speech: NDArray[np.bool_], change: float, direction: int
) -> int:
    """Return the frame in which to cut, before a change of speaker (direction -1) or after it (1)."""
    distances = (times - change) * direction
    # A pause ends the overlap, however near it is.
    pauses = distances[(distances > 0) & ~is_speech]
    beyond = distances[(distances >= _GUARD_SECONDS) & np.isfinite(power)]
    nearest = beyond.min(initial=distances.max())
    if pauses.min(initial=np.inf) <= nearest + _DIP_SECONDS:
        return int(np.abs(distances - pauses.min()).argmin())
    candidates = np.flatnonzero(
        (distances >= nearest) & (distances <= max(nearest + 0.1, _GUARD_SECONDS + _DIP_SECONDS))
    )
    return int(candidates[power[candidates].argmin()])


def _stacked(voices: Sequence[Voice]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    return np.stack([voice.total for voice in voices]), np.array([voice.seconds for voice in voices], np.float32)


def _frames(window: Window) -> NDArray[np.float32]:
    """Return the samples of a stretch of a recording in rows of 10 ms."""
    return window.samples[: len(window.samples) // _FRAME * _FRAME].reshape(-1, _FRAME)


def _frame_times(window: Window) -> NDArray[np.float64]:
    return window.start + (np.arange(len(window.samples) // _FRAME) + 0.5) * _FRAME_SECONDS


def _within(times: NDArray[np.float64], spans: Iterable[Span]) -> NDArray[np.bool_]:
    """Return a mask that is true for the times that lie in any of the spans."""
    mask = np.zeros(len(times), bool)
    for span in spans:
        mask[slice(*np.searchsorted(times, span))] = True
    return mask


def _spans(times: NDArray[np.float64], mask: NDArray[np.bool_]) -> list[Span]:
    """Return the start and end of each run of frames for which the mask is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in (times[0] + (edges - 0.5) * _FRAME_SECONDS).tolist()]
