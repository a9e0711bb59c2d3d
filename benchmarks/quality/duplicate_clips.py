"""Counts the copies that `score` finds, and the clips that it takes for copies wrongly, on real speech.

    python -m benchmarks.quality.duplicate_clips

The thresholds of the search were chosen on other clips: the first training sentences and the first 20 excerpts.
It needs TTS_DS_CORPORA.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.commits import ROOT
from benchmarks.speed.score_cost import run
from tests.support import degraded
from tests.support.long_recordings import excerpts, sentences
from tts_ds.audio.decode import decode

CHANGES = (*degraded.COPIES, degraded.opus, degraded.telephone, degraded.padded, *degraded.WORSE)


def duplicates_of(clips: dict[str, Any]) -> list[tuple[str, str]]:
    """Score the clips, and return the name of each marked clip with that of its original."""
    with tempfile.TemporaryDirectory() as name:
        corpus = degraded.write_corpus(Path(name, "corpus"), {key: (samples, key) for key, samples in clips.items()})
        run(ROOT, "prepare", corpus, Path(name, "shards"), "--held-out", 0, "--workers", 1)
        found, _ = run(ROOT, "score", Path(name, "shards"), "--mos-model", "none", "--nproc", 1)
    return [(Path(line["source"]).stem, Path(line["of"]).stem) for line in found["duplicates"]]


def main() -> None:
    generator = np.random.default_rng(1)
    clean = [decode(clip.path, degraded.RATE) for clip in [*sentences("test")[:60], *excerpts()[20:]]]
    for change in CHANGES:
        clips = {f"clean-{number}": samples for number, samples in enumerate(clean)}
        clips |= {f"copy-{number}": change(samples, generator) for number, samples in enumerate(clean)}
        are_right = [copy.partition("-")[2] == of.partition("-")[2] for copy, of in duplicates_of(clips)]
        print(
            f"{change.__name__}: {sum(are_right)} of {len(clean)} found, {are_right.count(False)} wrongly", flush=True
        )
    short, long = degraded.chime(1), degraded.chime(3)
    sharing = {
        "a chime of 1 s before": lambda samples: np.concatenate([short, samples]),
        "a chime of 3 s before and after": lambda samples: np.concatenate([long, samples, long]),
        "a chime before, and noise": lambda samples: np.concatenate([short, degraded.noisy(samples, generator)]),
        "a tune beneath": lambda samples: samples + samples.std() * np.resize(long, len(samples)) / long.std() / 3,
        "two sentences before": lambda samples: np.concatenate([*clean[:2], samples]),
    }
    for name, shared in sharing.items():
        wrong = duplicates_of({f"clip-{number}": shared(samples) for number, samples in enumerate(clean)})
        print(f"different clips with {name}: {len(wrong)} of {len(clean)} taken for copies", flush=True)


if __name__ == "__main__":
    main()
