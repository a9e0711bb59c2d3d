"""Made-up fingerprints, for a search among more clips than could be spoken."""

import numpy as np

from tts_ds.score.fingerprint import ENVELOPE_BANDS, FRAMES_PER_STEP, MOMENTS, RECORD, WORDS
from tts_ds.score.likeness import FolderPrints


def random_prints(clips, steps, generator):
    """Return the fingerprints of unrelated clips of one length."""
    records = np.zeros(clips, RECORD)
    records["hashes"] = generator.integers(1, 2**32, (clips, MOMENTS, WORDS), dtype=np.uint32)
    records["frames"] = np.linspace(0, steps * FRAMES_PER_STEP, MOMENTS, endpoint=False)
    records["steps"], records["first_step"] = steps, steps * np.arange(clips)
    return FolderPrints(records, generator.integers(0, 80, (clips * steps, ENVELOPE_BANDS), dtype=np.uint8))


def make_copies(prints, originals, copies, generator):
    """Give the clips `copies` the fingerprints of `originals`, with 4% of their bits changed, as a codec does."""
    flips = np.packbits(generator.random((len(copies), MOMENTS, 32 * WORDS)) < 0.04, axis=2).view(np.uint32)
    prints.records["hashes"][copies] = prints.records["hashes"][originals] ^ flips
    envelopes = prints.envelopes.reshape(len(prints.records), -1)
    envelopes[copies] = envelopes[originals]
