"""Many short runs on real ranks. They share their processes, as importing DeepSpeed takes longer than a run."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.cuda.library import is_on_the_mock
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

ROOT = Path(__file__).parents[2]
TINY_FLOW = str(ROOT / "tests" / "tiny-flow.yaml")
TOY = str(ROOT / "tests" / "toy.yaml")
# Rehearses the tests that are marked gpu on a CPU.
GPU_TESTS_ON_CPU = os.environ.get("TTS_DS_GPU_TESTS_ON_CPU") == "1"
# `make test-all` sets this.
WHOLE_MATRICES = os.environ.get("TTS_DS_WHOLE_MATRICES") == "1"


def matrix(whole, in_ci):
    """`make test-all` runs every case. Otherwise each value of each setting runs at least once."""
    assert all(case in whole for case in in_ci)
    return list(whole if WHOLE_MATRICES else in_ci)


@dataclass
class Outcome:
    folder: RunFolder
    error: str | None
    status: int
    log: str

    @property
    def metrics(self):
        assert self.error is None, self.error
        return self.logged

    @property
    def logged(self):
        return list(read_lines(self.folder.metrics))


def gpu_ranks():
    """How many ranks a test that is marked gpu starts."""
    import torch

    return 2 if GPU_TESTS_ON_CPU else torch.cuda.device_count()


def gpu_backend():
    return "gloo" if GPU_TESTS_ON_CPU or is_on_the_mock() else "nccl"


def environment(gpu=False, **extra):
    hidden = {} if gpu and not GPU_TESTS_ON_CPU else {"CUDA_VISIBLE_DEVICES": ""}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    packages = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": packages, "PATH": path, **hidden, **extra}


def command(*words, timeout=240, cwd=None, **extra):
    words = [str(word) for word in words]
    return subprocess.run(words, env=environment(**extra), cwd=cwd, capture_output=True, text=True, timeout=timeout)


def rank_arguments(module, *arguments):
    """Return the interpreter's arguments for a rank, which runs on the mock of CUDA if this process does."""
    through = ["-m", "tests.cuda"] if is_on_the_mock() else []
    return [*through, "-m", module, *arguments]


def train_all(ranks, runs, folder, gpu=False):
    """Train `runs`, a mapping from a name to [recipe, *overrides], in order. Each defaults to a folder of its name."""
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [[recipe, f"run.dir={folder / name}", *map(str, keys)] for name, (recipe, *keys) in runs.items()]
    listing = folder / "runs.json"
    listing.write_text(json.dumps(jobs))
    argv = rank_arguments("tests.harness.rank_worker", str(listing))
    script = f"from tts_ds.distributed.launcher import run_ranks; exit(run_ranks({argv}, {ranks}))"
    done = command(sys.executable, "-c", script, timeout=900, gpu=gpu)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-8000:]
    results = json.loads(listing.with_suffix(".out").read_text())
    return {name: Outcome(RunFolder(path), *rest) for name, (path, *rest) in zip(runs, results, strict=True)}
