"""The loader's worker processes."""

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from aiohttp import web

from tests.data.conftest import PASS
from tests.data.test_loader import flip_a_byte
from tests.support.servers import serving
from tts_ds.data.format import storage
from tts_ds.data.loading.workers import UNHEEDED_SIGNALS, default_workers
from tts_ds.errors import ExplainedError, UserError

ENDLESS = range(1, 10**9)


def workers_of(pid=None):
    return [each for each in psutil.Process(pid).children() if "tts_ds.data.loading.worker_main" in each.cmdline()]


def contents(share):
    def plain(value):
        # A missing score is NaN, which is not equal to itself.
        return np.asarray(value).tobytes() if isinstance(value, np.ndarray | float) else value

    clips = [[[plain(value) for value in vars(clip).values()] for clip in each] for each in share.micro_batches]
    return dataclasses.replace(share, micro_batches=clips)


@pytest.mark.parametrize("how", [{"workers": 2}, {"workers": 3, "on_threads": True}])
def test_shares_are_those_that_the_rank_would_read_itself(loader_of, shards, how):
    flip_a_byte(shards / "shard-000001.tar")
    loader = dataclasses.replace(loader_of(shards), with_references=True)
    wanted = list(loader.batches(PASS))
    assert any(share.damaged for share in wanted)
    assert any(clip.reference is not None for clip in wanted[0].micro_batches[0])
    assert list(map(contents, dataclasses.replace(loader, **how).batches(PASS))) == list(map(contents, wanted))
    assert not workers_of()


def test_a_worker_has_no_torch_ignores_stop_signals_and_is_named_when_it_dies(loader_of, shards):
    loader = loader_of(shards, workers=1)
    with closing(loader.batches(ENDLESS)) as shares:
        next(shares)
        (worker,) = workers_of()
        mapped = Path(f"/proc/{worker.pid}/maps").read_text()
        assert "libtorch" not in mapped
        assert "index/milliseconds.npy" in mapped
        for number in UNHEEDED_SIGNALS:
            worker.send_signal(number)
        assert [next(shares).update for _ in range(20)] == list(range(2, 22))
        worker.kill()
        with pytest.raises(ExplainedError, match=r"worker for update \d+ was killed by SIGKILL"):
            list(shares)


def test_a_worker_waits_for_storage_until_the_rank_gives_up(loader_of, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "GIVE_UP", threading.Event())
    loader = loader_of(shards, workers=1, retry_seconds=600)
    wanted = [loader.batch(update) for update in (1, 2)]
    shards.rename(tmp_path / "unmounted")
    threading.Timer(0.3, storage.GIVE_UP.set).start()
    for share, whole in zip(loader.batches(range(1, 3)), wanted, strict=True):
        assert "index.json has gone too" in share.outage
        # Under ZeRO-2 and 3 a rank with fewer passes would leave the others waiting.
        assert len(share.micro_batches) == len(whole.micro_batches) > 1
        assert (share.clips, share.seconds) == (whole.clips, whole.seconds)


def test_a_workers_refusal_reaches_the_rank_as_it_is(loader_of, shards):
    with serving(shards) as server:
        server.answer = lambda name: web.Response(body=path.read_bytes()) if (path := shards / name).exists() else None
        with pytest.raises(UserError, match="ignores byte ranges"):
            list(loader_of(server.url, workers=1).batches(PASS))


def test_a_worker_that_waits_for_storage_ends_with_its_killed_rank(loader_of, shards, tmp_path):
    pickled = pickle.dumps(loader_of(shards, workers=1, retry_seconds=600))
    shards.rename(tmp_path / "unmounted")
    program = "import pickle, sys; next(pickle.load(sys.stdin.buffer).batches(range(1, 2)))"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as rank:
        rank.stdin.write(pickled)
        rank.stdin.close()
        assert b"Trying again" in rank.stderr.readline()
        assert len(workers_of(rank.pid)) == 1
        rank.send_signal(signal.SIGKILL)
        # The worker holds this pipe open for as long as it lives.
        started = time.monotonic()
        rank.stderr.read()
    assert time.monotonic() - started < 60


@pytest.mark.parametrize(
    ("machine", "allowed", "ranks", "workers"), [(128, 128, 8, 6), (48, 48, 8, 4), (128, 7, 8, 5), (2, 2, 1, 2)]
)
def test_the_default_follows_the_ranks_cores(monkeypatch, machine, allowed, ranks, workers):
    monkeypatch.setattr(os, "cpu_count", lambda: machine)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert default_workers() == workers
