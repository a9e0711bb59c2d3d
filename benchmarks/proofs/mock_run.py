"""Trains, resumes and speaks with flow-mini on the mock of CUDA, and compares it with a run on the CPU.

    TTS_DS_CORPORA=DIR python -m benchmarks.proofs.mock_run WORK

Both runs are in bf16, on the sentence test's corpus. The one on the mock replays CUDA graphs. This is no GPU run: it
shows that the CUDA path computes the right thing, as far as its host's code decides that. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common.commits import ROOT
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

STOPS = (100, 200)
FIRST_UPDATES = 20
ON_THE_MOCK = ("-m", "tests.cuda", "-m")
LAUNCHER = (Path(sys.executable).with_name("deepspeed"), "--num_gpus", 1, "--no_local_rank", "--master_port", 29617)


def run(*words: object) -> str:
    """Run a command with one thread, and return its stdout."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    return subprocess.run(list(map(str, words)), env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, metavar="WORK")
    work = parser.parse_args().work.resolve()
    shards, mock, cpu = work / "shards", work / "mock", work / "cpu"
    if not shards.exists():
        corpus = Path(os.environ["TTS_DS_CORPORA"], "sentences/train")
        run(sys.executable, "-m", "tts_ds", "prepare", corpus, shards, "--sample-rate", 16_000, "--language", "en")

    # Compiled code gives no values on the mock.
    keys = ["flow-mini", f"data.path={shards}", "train.precision=bf16", "train.compile=false"]
    for stop in STOPS:
        run_keys = [f"run.dir={mock}", f"train.stop_at={stop}", "train.cuda_graphs=true"]
        run(*LAUNCHER, "--module", "tests.cuda", "-m", "tts_ds.train", *keys, *run_keys)
    run(sys.executable, *ON_THE_MOCK, "tts_ds", "synth", mock, "--text", "It is a fine day.", "--out", work / "day.wav")
    run_keys = [f"run.dir={cpu}", f"train.stop_at={STOPS[-1]}", "monitor.enabled=false", "cluster.device=cpu"]
    run(sys.executable, "-m", "tts_ds", "train", *keys, *run_keys, "--nproc", 1)

    on_mock, on_cpu = ([line["loss"] for line in read_lines(RunFolder(path).metrics)] for path in (mock, cpu))
    apart = np.abs(np.divide(on_mock, on_cpu) - 1)
    samples, rate = soundfile.read(work / "day.wav")
    figures = {
        "verdicts": {line["update"]: line["verdict"]["state"] for line in read_lines(RunFolder(mock).monitor)},
        "losses apart in the first updates, at most": apart[:FIRST_UPDATES].max(),
        "losses apart, median": np.median(apart),
        "losses apart, at most": apart.max(),
        "seconds spoken": len(samples) / rate,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
