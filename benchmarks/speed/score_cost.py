"""Measures the processor time of `score` beside an earlier commit's, and how well each ranks degraded clips.

    python -m benchmarks.speed.score_cost [--before COMMIT] [--clips 20]

Clean clips of 5 to 20 s are joined from real sentences, and each is also made noisy, clipped and band-limited. Each
command is timed whole, with its start-up, on one thread. It needs TTS_DS_CORPORA.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.common.commits import ROOT, environment_for, source_of
from tests.support import degraded
from tests.support.long_recordings import excerpts, sentences
from tts_ds.audio.decode import decode

RATE = degraded.RATE


def run(source: Path, *words: object) -> tuple[Any, float]:
    """Run a command of the package at `source`, and return what it printed as JSON and its processor seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "tts_ds", *map(str, words), "--json"]
    printed = subprocess.check_output(command, env=environment_for(source) | {"OMP_NUM_THREADS": "1"})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(printed), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def clean_clips(count: int) -> list[NDArray[np.float32]]:
    """Return clips whose lengths are spread evenly from 5 to 20 s. Four readers take turns."""
    by_reader: dict[str, list[Path]] = {}
    for clip in [*sentences("test"), *excerpts()]:
        by_reader.setdefault(clip.speaker, []).append(clip.path)
    readers = cycle([cycle(paths) for paths in by_reader.values()])
    clips = []
    for seconds, paths in zip(np.linspace(5, 20, count), readers, strict=False):
        samples = np.zeros(0, np.float32)
        while len(samples) < seconds * RATE:
            samples = np.concatenate([samples, decode(next(paths), RATE)])
        clips.append(samples[: round(seconds * RATE)])
    return clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--before", default="3ecf51c", metavar="COMMIT", help="the commit to compare with")
    parser.add_argument("--clips", type=int, default=20, help="how many clean clips to make")
    arguments = parser.parse_args()
    generator, clips = np.random.default_rng(0), {}
    for number, samples in enumerate(clean_clips(arguments.clips)):
        clips[f"clean-{number}"] = samples, "Some words."
        for change in degraded.WORSE:
            clips[f"{change.__name__}-{number}"] = change(samples, generator), "Some words."
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        before = source_of(arguments.before, work)
        run(before, "prepare", degraded.write_corpus(work / "corpus", clips), work / "shards", "--held-out", 0)
        arms = {arguments.before: [before], "now": [ROOT], "now, without the MOS": [ROOT, "--mos-model", "none"]}
        seconds, opinions = {}, {}
        for arm, (source, *flags) in arms.items():
            found, seconds[arm] = run(source, "score", shutil.copytree(work / "shards", work / arm), *flags)
            print(f"{arm}: {seconds[arm]:.1f} s for {found['clips']} clips,", end=" ")
            print(f"{seconds[arm] / seconds[arguments.before]:.3f} of the time of {arguments.before}", flush=True)
            if flags:
                continue
            opinions[arm] = np.array([clip["mos"] for clip in found["scores"]])
            kinds = np.array([clip["source"].partition("-")[0] for clip in found["scores"]])
            quality = np.array([clip["quality"] for clip in found["scores"]])
            for change in degraded.WORSE:
                auc = np.mean(quality[kinds == "clean", None] > quality[kinds == change.__name__])
                print(f"  AUC of `quality`, clean against {change.__name__}: {auc:.3f}")
    differences = np.abs(opinions["now"] - opinions[arguments.before])
    print(f"The MOS differs by {differences.mean():.3f} on average, and by at most {differences.max():.3f}.")


if __name__ == "__main__":
    main()
