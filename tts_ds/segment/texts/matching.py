"""Where in a text the heard letters are, when the reader may skip, repeat and add.

It is an edit distance with two more moves: a jump to any word, and a stretch of speech that is not in the text.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from tts_ds.segment.texts.transcript import Transcript

# In edits. Leaving the text, and entering it, each cost one of the first two; more where the reader does not pause.
_AT_A_SENTENCE, _AT_A_WORD, _WITHOUT_A_PAUSE = 2.0, 4.5, 2.0
# For a letter that is not in the text. Matching it by chance would cost about 0.7.
_ADDED = 0.5
# In letters: what is searched around the last place, and how far apart two places must be to count as two.
_BEHIND, _AHEAD, _BIN = 600, 1500, 128
_MOST_PLACES = 12
_MATCH, _INSERT, _DELETE, _ENTER = range(4)


class Match(NamedTuple):
    """For each heard letter."""

    # The letter of the text, or -1.
    places: NDArray[np.intp]
    # Equal for letters that were read in one go.
    passes: NDArray[np.intp]


def match(transcript: Transcript, heard: NDArray[np.int32], after_pause: NDArray[np.bool_], word: int) -> Match:
    """`word` is where the reader is expected to go on."""
    expected = int(transcript.offsets[word])
    searched = _searched(transcript, heard, expected)
    words = transcript.word_at(searched)
    edge = np.where(transcript.opens_sentence[words], _AT_A_SENTENCE, _AT_A_WORD)
    edge = np.where(transcript.offsets[words] == searched, edge, np.inf)
    # The end of a stretch is no letter, and matches none.
    is_end = np.diff(searched, append=-1) != 1
    letters = np.where(is_end, -1, transcript.letters[searched.clip(max=len(transcript.letters) - 1)]).astype(np.int32)
    # Of two equal passages, the nearer is taken.
    entering = edge + 0.01 * np.log1p(np.abs(searched - expected)) + 0.05 * (searched < expected)
    pauses = np.where(np.append(after_pause, True), 0, _WITHOUT_A_PAUSE).astype(np.float64)
    places, passes = _best_path(heard, letters, entering, edge, pauses, int(np.searchsorted(searched, expected)))
    return Match(np.where(places < 0, -1, searched[places]), passes)


def _searched(transcript: Transcript, heard: NDArray[np.int32], expected: int) -> NDArray[np.intp]:
    """Rising places in the text's letters, so that the time for a window does not grow with the text."""
    bins, votes = np.unique(transcript.places_of(heard) // _BIN, return_counts=True)
    starts = bins[np.lexsort((np.abs(bins * _BIN - expected), -votes))[:_MOST_PLACES]] * _BIN
    spans = [(expected - _BEHIND, expected + _AHEAD), *((at - _BIN, at + len(heard) + 2 * _BIN) for at in starts)]
    return np.unique(np.concatenate([np.arange(*span) for span in spans]).clip(0, len(transcript.letters)))


@numba.njit(cache=True)
def _best_path(
    heard: NDArray[np.int32],
    letters: NDArray[np.int32],
    entering: NDArray[np.float64],
    leaving: NDArray[np.float64],
    pauses: NDArray[np.float64],
    expected: int,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """State (i, j) has heard i letters, and is before letter j. One more state, `outside`, is nowhere in the text."""
    count, size = len(heard), len(letters)
    moves = np.full((count + 1, size), _ENTER, np.int8)
    # For each i: the j from which the text was left, or -1 where the letter before was outside too.
    left_from = np.full(count + 1, -1)
    costs = np.full(size, np.inf)
    costs[expected], outside = 0.0, np.inf
    for i in range(count + 1):
        if i:
            before, outside = costs.copy(), outside + _ADDED
            for j in range(size):
                costs[j], moves[i, j] = before[j] + 1, _INSERT
                cost = before[j - 1] + (0.0 if letters[j - 1] == heard[i - 1] else 1.0)
                if j and letters[j - 1] >= 0 and cost <= costs[j]:
                    costs[j], moves[i, j] = cost, _MATCH
        for is_second in range(2):
            for j in range(size):
                if is_second and outside + entering[j] + pauses[i] < costs[j]:
                    costs[j], moves[i, j] = outside + entering[j] + pauses[i], _ENTER
                if j and letters[j - 1] >= 0 and costs[j - 1] + 1 < costs[j]:
                    costs[j], moves[i, j] = costs[j - 1] + 1, _DELETE
                if not is_second and costs[j] + leaving[j] + pauses[i] < outside:
                    outside, left_from[i] = costs[j] + leaving[j] + pauses[i], j
    places, passes = np.full(count, -1), np.zeros(count, np.intp)
    i, j, number = count, int(np.argmin(costs)), 0
    # Ending outside has paid for leaving, but not for a way back.
    j = j if costs[j] <= outside else -1
    while i:
        if j < 0:
            j = left_from[i]
            i -= j < 0
        elif moves[i, j] == _ENTER:
            j, number = -1, number + 1
        elif moves[i, j] == _DELETE:
            j -= 1
        else:
            is_match = moves[i, j] == _MATCH
            # An inserted letter belongs to the word before it, or after a pause to the next.
            is_before = not is_match and pauses[i - 1] == 0
            places[i - 1], passes[i - 1] = j if is_before or not j else j - 1, number
            i, j = i - 1, j - is_match
    return places, passes
