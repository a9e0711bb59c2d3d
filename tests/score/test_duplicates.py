"""The search for duplicates, on made-up fingerprints."""

import tracemalloc

import numpy as np

from tests.support.fingerprints import make_copies, random_prints
from tts_ds.score import duplicates
from tts_ds.score.likeness import Fingerprints, FolderPrints


def originals(prints, must_stay=()):
    """Return the clip that stays for each that does not, preferring later clips."""
    pairs = duplicates.pairs_of_copies(prints)
    ranked = np.unique(pairs)[::-1]
    copies, kept = duplicates.choose_originals(prints, pairs, ranked, np.isin(ranked, must_stay))
    return dict(zip(copies.tolist(), kept.tolist(), strict=True))


def test_groups_are_found_across_folders_and_pieces_with_few_comparisons(monkeypatch):
    monkeypatch.setattr(duplicates, "_CLIPS_AT_ONCE", 700)
    generator = np.random.default_rng(0)
    made = random_prints(10_000, 20, generator)
    make_copies(made, np.arange(500), np.arange(9000, 9500), generator)
    make_copies(made, np.full(999, 1000), np.arange(1001, 2000), generator)
    # Silence, and clips that share six moments of eight and no more.
    made.records["hashes"][3000:3100] = 0
    made.records["hashes"][3100:3400, :6] = made.records["hashes"][3100, :6]
    prints = Fingerprints([FolderPrints(made.records[half], made.envelopes) for half in np.s_[:1500, 1500:]])
    wanted = {clip: clip + 9000 for clip in range(500)} | dict.fromkeys(range(1001, 1999), 1999)
    assert originals(prints, must_stay=[1000]) == wanted
    assert sum(map(len, duplicates._pairs_sharing_a_moment(prints))) < 1000**2 / 5
    assert originals(Fingerprints([FolderPrints(made.records[:1], made.envelopes)])) == {}


def test_a_clip_that_is_part_of_two_others_does_not_make_them_copies():
    made = random_prints(3, 40, np.random.default_rng(0))
    made.records["hashes"][:, 0] = made.records["hashes"][0, 0]
    made.records["steps"][0] = 30
    made.envelopes[40:70] = made.envelopes[80:110] = made.envelopes[:30]
    assert originals(Fingerprints([made])) == {0: 2}


def test_the_memory_of_the_search_does_not_grow_with_the_clips(monkeypatch):
    monkeypatch.setattr(duplicates, "_CLIPS_AT_ONCE", 5000)
    peaks = []
    for clips in (10_000, 80_000):
        prints = Fingerprints([random_prints(clips, 4, np.random.default_rng(0))])
        tracemalloc.start()
        duplicates.pairs_of_copies(prints)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
