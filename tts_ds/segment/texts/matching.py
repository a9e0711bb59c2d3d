"""Finding where in a text the letters that a CTC model heard are, when the speaker may skip, repeat and add.

It is an edit distance with three more moves: a jump to any word, a stretch of speech that is not in the text, and a
step over words that may not be spoken, such as a bracketed note.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from tts_ds.segment.texts.transcript import Transcript

# Costs are in edits. Leaving the text costs one of the first two, and so does entering it. The third is added where
# the reader does not pause.
_AT_A_SENTENCE, _AT_A_WORD, _WITHOUT_A_PAUSE = 2.0, 4.5, 2.0
# The cost of a heard letter that is not in the text. Matching it by chance would cost about 0.7.
_ADDED = 0.5
# The cost of stepping over an optional span.
_SKIPPED = 0.1
# This many letters are searched before and after the reader's last position.
_BEHIND, _AHEAD = 600, 1500
# Other likely positions are counted in bins of this many letters, and only so many of the best are searched.
_BIN, _MOST_BINS = 128, 12
_MATCH, _INSERT, _DELETE, _SKIP, _ENTER = range(5)


class Match(NamedTuple):
    """The position in the text at which each letter that a CTC model heard was found."""

    # Its index in the transcript's letters, or -1 if the text lacks it.
    indexes: NDArray[np.intp]
    # A number that is equal for letters that were read in one go.
    passes: NDArray[np.intp]


def match(transcript: Transcript, heard: NDArray[np.int32], after_pause: NDArray[np.bool_], word: int) -> Match:
    """Find the letters that a CTC model heard in the transcript, where the speaker is expected to go on at `word`."""
    expected = int(transcript.offsets[word])
    searched = _searched(transcript, heard, expected)
    words = transcript.word_at(searched)
    opens_word = transcript.offsets[words] == searched
    leaving = np.where(opens_word, np.where(transcript.opens_sentence[words], _AT_A_SENTENCE, _AT_A_WORD), np.inf)
    # Of two equal passages, the nearer is taken.
    entering = leaving + 0.01 * np.log1p(np.abs(searched - expected)) + np.where(searched < expected, 0.05, 0)
    # The end of a searched stretch is no letter, and matches none.
    is_end = np.diff(searched, append=-1) != 1
    letters = np.where(is_end, -1, transcript.letters[searched.clip(max=len(transcript.letters) - 1)]).astype(np.int32)
    span_starts = transcript.offsets[transcript.skip_back[words]]
    skips = np.searchsorted(searched, span_starts)
    skips = np.where(opens_word & (span_starts < searched) & (searched[skips] == span_starts), skips, -1)
    pauses = np.where(np.append(after_pause, True), 0, _WITHOUT_A_PAUSE).astype(np.float64)
    start = int(np.searchsorted(searched, expected))
    found, passes = _best_path(heard, letters, entering, leaving, skips, pauses, start)
    return Match(np.where(found < 0, -1, searched[found]), passes)


def _searched(transcript: Transcript, heard: NDArray[np.int32], expected: int) -> NDArray[np.intp]:
    """Return the indexes of the transcript's letters in which to look for heard speech. Their number is bounded."""
    bins, votes = np.unique(transcript.likely_starts(heard) // _BIN, return_counts=True)
    starts = bins[np.lexsort((np.abs(bins * _BIN - expected), -votes))[:_MOST_BINS]] * _BIN
    stretches = [(expected - _BEHIND, expected + _AHEAD)]
    stretches += [(start - _BIN, start + len(heard) + 2 * _BIN) for start in starts]
    return np.unique(np.concatenate([np.arange(*stretch) for stretch in stretches]).clip(0, len(transcript.letters)))


@numba.njit(cache=True)
def _best_path(
    heard: NDArray[np.int32],
    letters: NDArray[np.int32],
    entering: NDArray[np.float64],
    leaving: NDArray[np.float64],
    skips: NDArray[np.intp],
    pauses: NDArray[np.float64],
    expected: int,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return where in `letters` each heard letter lies on the cheapest edit path, as the fields of `Match`.

    State (i, j) has heard i letters, and is before letter j. One more state, `outside`, is nowhere in the text.
    `skips[j]` is the start of a stretch that may be unspoken and ends before letter j, or -1.
    """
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
        # The first sweep finds the cheapest way out of the text, and the second the ways back in.
        for is_second in range(2):
            for j in range(size):
                if is_second and outside + entering[j] + pauses[i] < costs[j]:
                    costs[j], moves[i, j] = outside + entering[j] + pauses[i], _ENTER
                if j and letters[j - 1] >= 0 and costs[j - 1] + 1 < costs[j]:
                    costs[j], moves[i, j] = costs[j - 1] + 1, _DELETE
                # A tie goes to the step, so that a stray letter belongs to a spoken word and not to the span.
                if skips[j] >= 0 and costs[skips[j]] + _SKIPPED < costs[j] + 1e-9:
                    costs[j], moves[i, j] = costs[skips[j]] + _SKIPPED, _SKIP
                if not is_second and costs[j] + leaving[j] + pauses[i] < outside:
                    outside, left_from[i] = costs[j] + leaving[j] + pauses[i], j
    found, passes = np.full(count, -1), np.zeros(count, np.intp)
    i, j, number = count, int(np.argmin(costs)), 0
    # Ending outside has paid for leaving, but not for a way back.
    if costs[j] > outside:
        j = -1
    while i:
        if j < 0:
            j = left_from[i]
            if j < 0:
                i -= 1
        elif moves[i, j] == _ENTER:
            j, number = -1, number + 1
        elif moves[i, j] == _DELETE:
            j -= 1
        elif moves[i, j] == _SKIP:
            j = skips[j]
        elif moves[i, j] == _MATCH:
            i, j = i - 1, j - 1
            found[i], passes[i] = j, number
        else:
            # An inserted letter belongs to the word before it, or after a pause to the next.
            i -= 1
            found[i], passes[i] = j if pauses[i] == 0 or not j else j - 1, number
    return found, passes
