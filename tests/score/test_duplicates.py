import numpy as np

from tts_ds.score import duplicates
from tts_ds.score.fingerprint import MOMENTS, WORDS


def test_groups_are_found_among_many_with_few_comparisons():
    generator, clips = np.random.default_rng(0), 20_000
    prints = generator.integers(1, 2**32, (clips, MOMENTS, WORDS), dtype=np.uint32)
    flips = np.packbits(generator.random((500, MOMENTS, 32 * WORDS)) < 0.04, axis=2).view(np.uint32)
    prints[500:1000] = np.roll(prints[:500], 2, axis=1) ^ flips
    # A jingle, silence, and clips that share one moment.
    prints[1000:3000], prints[3000:3100], prints[3100:3200, 0] = prints[1000], 0, prints[3100, 0]
    wanted = np.arange(clips)
    wanted[:500], wanted[1000:3000] = wanted[500:1000], 2999
    assert np.array_equal(duplicates.originals(prints, np.arange(clips)[::-1]), wanted)
    assert len(duplicates._candidates(prints)) < clips
    assert np.array_equal(duplicates.originals(prints[:1], np.arange(1)), [0])
