"""Times our loader on one core, beside a bare webdataset loop and Lhotse Shar, on the same FLAC clips.

    make bench-loader      (installs lhotse, for this benchmark only)

The clips are stretches of 2 to 30 s of Debian's festvox-ru. Each reader makes one pass, in turn, several times.
Ours and Lhotse pad their clips into batches of at most 200 s, and ours also checks and tokenizes them. The bare
loop only decodes. Times are CPU seconds of all threads, with the files in the page cache. The last line is JSON.
"""

import argparse
import io
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import lhotse
import numpy as np
import soundfile
import torch
import webdataset
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_audio

from benchmarks.common.corpora import Rows, rows_of, shards_of
from benchmarks.common.loaders import loader_of
from tts_ds.batch import padded_waveforms
from tts_ds.config.schema import DataConfig, TrainConfig
from tts_ds.data.prepare import PrepareOptions

RATE = 16_000
# Real samples, and samples with padding, of each batch.
Sizes = Iterator[tuple[int, int]]


def cut_clips(work: Path, count: int) -> Rows:
    rows = rows_of("russian", work)
    speech = np.concatenate([soundfile.read(path, dtype="int16")[0] for path, _ in rows])
    letters, rng, clips = " ".join(text for _, text in rows), np.random.default_rng(0), []
    for number, seconds in enumerate(rng.uniform(2, 30, count)):
        start = rng.integers(len(speech) - 30 * RATE)
        soundfile.write(work / f"{number}.flac", speech[start : start + int(seconds * RATE)], RATE)
        clips.append((str(work / f"{number}.flac"), letters[number:][: int(12 * seconds)]))
    return clips


def write_shar(rows: Rows, folder: Path) -> None:
    cuts = []
    for path, text in rows:
        cut = lhotse.Recording.from_file(path).to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=text)]
        cuts.append(cut)
    folder.mkdir()
    lhotse.CutSet.from_cuts(cuts).to_shar(folder, {"recording": "flac"}, shard_size=500)


def ours(work: Path) -> Sizes:
    loader = loader_of(DataConfig(str(work / "shards")))
    for share in loader.batches(range(1, round(loader.sampler.updates_per_epoch(0)) + 1)):
        for clips in share.micro_batches:
            batch = padded_waveforms(clips, torch.device("cpu"))
            yield sum(len(clip.waveform) for clip in clips), batch.numel()


def bare(work: Path) -> Sizes:
    for sample in webdataset.WebDataset(sorted(map(str, work.glob("shards/*.tar"))), shardshuffle=False):
        json.loads(sample["json"])
        samples, _ = soundfile.read(io.BytesIO(sample["flac"]), dtype="float32")
        yield len(samples), len(samples)


def shar(work: Path) -> Sizes:
    cuts = lhotse.CutSet.from_shar(in_dir=work / "shar", shuffle_shards=True)
    for batch in DynamicBucketingSampler(cuts, max_duration=TrainConfig().micro_batch_seconds, shuffle=True):
        audio, lengths = collate_audio(batch)
        yield int(lengths.sum()), audio.numel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    speeds, padding = {read.__name__: [] for read in (ours, bare, shar)}, {}
    with tempfile.TemporaryDirectory(prefix="loader-speed-") as scratch:
        work = Path(scratch)
        rows = cut_clips(work, arguments.clips)
        shards_of(rows, work, PrepareOptions(held_out=0, workers=1, shard_clips=500))
        write_shar(rows, work / "shar")
        for read in (ours, bare, shar) * arguments.rounds:
            started = time.process_time()
            real, padded = np.sum(list(read(work)), axis=0)
            speeds[read.__name__].append(round(real / RATE / (time.process_time() - started)))
            padding[read.__name__] = float(1 - real / padded)
    medians = {name: statistics.median(values) for name, values in speeds.items()}
    for name, values in speeds.items():
        print(f"{name:<5} {medians[name]:,.0f} times real time {values}, {padding[name]:.1%} padding")
    ratios = {f"ratio_to_{name}": round(medians["ours"] / medians[name], 3) for name in ("bare", "shar")}
    print(json.dumps({**ratios, "padding": round(padding["ours"], 4)}))


if __name__ == "__main__":
    main()
