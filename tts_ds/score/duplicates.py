"""Groups of clips that are the same recording. Only clips with an equal word in their fingerprints are compared."""

import numpy as np
from numpy.typing import NDArray

from tts_ds.score.fingerprint import MOMENTS, WORDS

# Of a moment's 256 bits. Unrelated moments differ in about half.
_MOST_BITS = 48
# Among equal words, each is paired with so many of the next, so a jingle's thousand copies cost no million pairs.
_NEIGHBOURS = 3
_PAIRS_AT_ONCE = 20_000
_BITS_IN = np.array([bin(byte).count("1") for byte in range(256)], np.uint8)


def originals(fingerprints: NDArray[np.uint32], ranks: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each clip, the one of its group with the lowest rank. `ranks` is a permutation."""
    pairs = _candidates(fingerprints)
    alike = [
        each[_are_alike(*fingerprints[each.T])] for each in np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE)
    ]
    (ones, others), lowest = ranks[np.concatenate(alike).T], np.arange(len(ranks))
    while (lowest[ones] != lowest[others]).any():
        least = np.minimum(lowest[ones], lowest[others])
        for members in (lowest[ones], lowest[others]):
            np.minimum.at(lowest, members, least)
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return np.argsort(ranks)[lowest[ranks]]


def _candidates(fingerprints: NDArray[np.uint32]) -> NDArray[np.intp]:
    """(pairs, 2), each once."""
    clips, found = len(fingerprints), np.zeros(0, np.int64)
    for word in range(WORDS):
        values = fingerprints[:, :, word].ravel()
        order = np.argsort(values, kind="stable")[np.count_nonzero(values == 0) :]
        values, owners = values[order], order // MOMENTS
        for step in range(1, _NEIGHBOURS + 1):
            places = np.flatnonzero((values[step:] == values[:-step]) & (owners[step:] != owners[:-step]))
            found = np.union1d(found, owners[places] * clips + owners[places + step])
    return np.stack(np.divmod(found, max(1, clips)), axis=1)


def _are_alike(ones: NDArray[np.uint32], others: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Whether most of the moments of the one that has fewer are in the other. Both are (pairs, ...)."""
    has_one, has_other = ones.max(axis=2) > 0, others.max(axis=2) > 0
    differing = _BITS_IN[(ones[:, :, None] ^ others[:, None]).view(np.uint8)].sum(axis=3, dtype=np.int16)
    shared = ((differing <= _MOST_BITS) & has_one[:, :, None] & has_other[:, None]).any(axis=2).sum(axis=1)
    # Half will do from three on: trimming lets new moments in.
    return 2 * shared + (shared >= 3) > np.minimum(has_one.sum(axis=1), has_other.sum(axis=1))
