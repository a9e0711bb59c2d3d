"""Makes clips of 2 to 30 s, chosen so that f5-tts pads them as little as it would in a large corpus."""

import numpy as np
import soundfile

from benchmarks.common.corpora import shards_of
from benchmarks.speed.contenders import peer
from benchmarks.speed.contenders.trial import RATE, Recording, Trial
from tts_ds.data.prepare import PrepareOptions

_LARGE_CORPUS = 20_000
_LETTERS_A_SECOND = 14


def write_batches(trial: Trial, count: int) -> list[list[Recording]]:
    """Write `count` of f5-tts's batches as audio files and as shards, spread evenly from short clips to long.

    What a clip says changes no shape, so they hold noise and random letters.
    """
    rng = np.random.default_rng(0)
    lengths = rng.uniform(2, 30, _LARGE_CORPUS).round(3).tolist()
    batches = peer.sorted_batches(lengths, trial.update_frames)

    def write(number: int) -> Recording:
        path, seconds = trial.work / f"{number}.flac", lengths[number]
        soundfile.write(path, rng.normal(0, 0.05, round(seconds * RATE)), RATE)
        letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), round(seconds * _LETTERS_A_SECOND))
        return Recording(str(path), "".join(letters), seconds)

    chosen = [list(map(write, batches[int((index + 0.5) / count * len(batches))])) for index in range(count)]
    rows = [(clip.path, clip.text) for batch in chosen for clip in batch]
    shards_of(rows, trial.work, PrepareOptions(held_out=0, workers=1))
    return chosen
