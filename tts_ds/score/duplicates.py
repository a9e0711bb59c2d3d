"""Finding the clips that are the same recording, among any number of them, in bounded memory.

Only clips that have an equal 32-bit word in the hashes of two moments are compared. To find those, the words are sorted
in a temporary file, which takes 64 bytes a clip. What stays in memory grows only with the number of duplicates.
"""

import math
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tts_ds.errors import UserError
from tts_ds.score.fingerprint import MOMENTS, WORDS
from tts_ds.score.likeness import Clips, Fingerprints, are_copies, are_same_moment

# Among equal words, each is paired with so many of the next, so a jingle's thousand copies cost no million pairs.
_NEIGHBOURS = 3
# The number of clips whose words are sorted in memory at one time.
_CLIPS_AT_ONCE = 1 << 19
_PAIRS_AT_ONCE = 1 << 16


def pairs_of_copies(prints: Fingerprints) -> NDArray[np.int64]:
    """Return pairs of clips that are copies, shaped (pairs, 2). They connect each group, but are not all its pairs."""
    found = [np.zeros((0, 2), np.int64)]
    for pairs in _pairs_sharing_a_moment(prints):
        found.append(pairs[are_copies(prints, pairs[:, 0], pairs[:, 1])])
    return _distinct(np.concatenate(found), len(prints))


def choose_originals(
    prints: Fingerprints, pairs: NDArray[np.int64], ranked: Clips, must_stay: NDArray[np.bool_]
) -> tuple[Clips, Clips]:
    """Return the clips to leave out, and for each the clip that stays in its stead.

    `ranked` lists the clips of `pairs` from the most wanted to the least, and `must_stay` has an entry for each.
    A clip is left out only if it is a copy of the very clip that stays. A chain of likenesses is not enough.
    """
    order = np.argsort(ranked)
    # From here on, a clip is known by its rank.
    links = order[np.searchsorted(ranked, pairs, sorter=order)]
    original_of = np.full(len(ranked), -1)
    while not must_stay[links].all():
        best = _lowest_connected(links, len(ranked))
        is_settled = best == np.arange(len(ranked))
        suspects = np.flatnonzero(~is_settled & ~must_stay)
        copies = suspects[are_copies(prints, ranked[suspects], ranked[best[suspects]])]
        original_of[copies], is_settled[copies] = best[copies], True
        links = links[~is_settled[links].any(axis=1)]
    copies = np.flatnonzero(original_of >= 0)
    return ranked[copies], ranked[original_of[copies]]


def _lowest_connected(links: NDArray[np.intp], size: int) -> NDArray[np.intp]:
    """Return for each of `size` nodes the lowest node that the links connect it with."""
    (ones, others), lowest = links.T, np.arange(size)
    while (lowest[ones] != lowest[others]).any():
        least = np.minimum(lowest[ones], lowest[others])
        for roots in (lowest[ones], lowest[others]):
            np.minimum.at(lowest, roots, least)
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest


def _pairs_sharing_a_moment(prints: Fingerprints) -> Iterator[NDArray[np.int64]]:
    """Yield batches of pairs of clips, shaped (pairs, 2), whose audio fingerprints share the hash of a loud moment.

    A pair comes again for each moment that it shares.
    """
    moment_bits = max(1, len(prints) * MOMENTS - 1).bit_length()
    for word in range(WORDS):
        for keys in _sorted_keys(prints, word, moment_bits):
            for moments in _neighbours_with_equal_words(keys, moment_bits):
                clips, slots = np.divmod(moments, MOMENTS)
                one, other = prints.hashes(clips[:, 0], slots[:, 0]), prints.hashes(clips[:, 1], slots[:, 1])
                is_new = (one[:, :word] != other[:, :word]).all(axis=1) & (clips[:, 0] != clips[:, 1])
                yield _distinct(clips[is_new & are_same_moment(one, other)], len(prints))


def _neighbours_with_equal_words(keys: NDArray[np.uint64], moment_bits: int) -> Iterator[NDArray[np.int64]]:
    """Yield batches of pairs of audio hashes, shaped (pairs, 2), that are near once sorted and share a 32-bit word."""
    moment_mask = np.uint64((1 << moment_bits) - 1)
    for distance in range(1, _NEIGHBOURS + 1):
        equal = np.flatnonzero((keys[distance:] ^ keys[:-distance]) <= moment_mask)
        for first in range(0, len(equal), _PAIRS_AT_ONCE):
            positions = equal[first : first + _PAIRS_AT_ONCE, None] + np.array([0, distance], np.intp)
            yield (keys[positions] & moment_mask).astype(np.int64)


def _sorted_keys(prints: Fingerprints, word: int, moment_bits: int) -> Iterator[NDArray[np.uint64]]:
    """Yield sorted keys for the audio hashes of every clip's loud moments, in arrays that keep equal words together.

    A key's high bits are one word of the moment's hash, and its low `moment_bits` are the moment's number.
    Each piece of the clips is sorted and written to a file. Then one range of words at a time is read from all pieces.
    """
    ranges = max(1, math.ceil(len(prints) / _CLIPS_AT_ONCE))
    # Beyond 2**32 moments, the word gives up some of its bits to their numbers.
    word_mask = np.uint64((1 << 64) - (1 << max(32, moment_bits)))
    lowest_keys = np.array([(number << 64) // ranges for number in range(ranges)], np.uint64) & word_mask
    try:
        with tempfile.TemporaryFile() as file:
            # For each piece, the positions in the file at which its ranges start and the last one ends.
            borders = []
            for first_clip, records in prints.pieces(_CLIPS_AT_ONCE):
                words = records["hashes"][:, :, word].ravel()
                moments = np.flatnonzero(words)
                keys = (words[moments].astype(np.uint64) << np.uint64(32)) & word_mask
                keys |= (moments + first_clip * MOMENTS).astype(np.uint64)
                keys.sort()
                borders.append(file.tell() + keys.itemsize * np.append(np.searchsorted(keys, lowest_keys), len(keys)))
                file.write(keys.data)
            for number in range(ranges):
                content = bytearray()
                for positions in borders:
                    file.seek(positions[number])
                    content += file.read(positions[number + 1] - positions[number])
                keys = np.frombuffer(content, np.uint64)
                keys.sort()
                yield keys
    except OSError as error:
        raise UserError(
            f"The search for duplicates needs {len(prints) * MOMENTS * 8 / 1e6:,.0f} MB in {tempfile.gettempdir()} "
            f"({error}). Set TMPDIR to a folder with room, and run this again: the scores are kept."
        ) from error


def _distinct(pairs: NDArray[np.int64], clips: int) -> NDArray[np.int64]:
    return np.stack(np.divmod(np.unique(pairs[:, 0] * clips + pairs[:, 1]), max(1, clips)), axis=1)
