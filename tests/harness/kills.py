"""A run that is killed with SIGKILL at random moments and resumed, beside an unbroken one."""

import multiprocessing
import os
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field

import pytest
import torch

from tests.harness.jobs import last_update, losses_of
from tests.harness.plain_loop import TOLERANCE, plain_loss
from tests.harness.ranks import TINY_FLOW
from tts_ds.distributed.launcher import free_port
from tts_ds.runs.checkpoint import KINDS, Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

UPDATES_A_KILL = 8
LAYOUTS = [(ranks, stage) for ranks in (1, 2, 3) for stage in range(4)]


@dataclass
class Outcome:
    run: RunFolder
    kills_inside_a_save: int = 0
    resumed_from: set = field(default_factory=set)


def _start(keys, folder, ranks, attempt):
    os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.harness.killed_rank"])
    shared = {
        "WORLD_SIZE": str(ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "LOG": str(folder / "log"),
    }
    processes = []
    for rank in range(ranks):
        own = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WITNESS": str(folder / f"seen-{attempt}-{rank}.jsonl")}
        processes.append(context.Process(target=_rank, args=(keys, shared | own), daemon=True))
        processes[-1].start()
    return processes


def _rank(keys, variables):
    from tests.harness.killed_rank import main

    main(keys, variables)


def train(shards, folder, updates, layouts, seed=0):
    """A start for each of `layouts`. All but the last are killed, every other one as it begins to save."""
    folder.mkdir(parents=True)
    rng, outcome = random.Random(seed), Outcome(RunFolder(folder / "run"))
    run = outcome.run
    keys = [TINY_FLOW, f"data.path={shards}", f"run.dir={run.path}", f"train.updates={updates}", "data.workers=1"]
    keys += ["model.family=tests.harness.killed_rank:Witness", "checkpoint.every=2", "checkpoint.keep=10000"]
    for attempt, (ranks, stage) in enumerate(layouts):
        outcome.resumed_from |= set(run.saved()[-1:])
        goal = last_update(run.path) + rng.randint(1, 3)
        processes = _start(
            [*keys, f"train.deepspeed=zero{stage}", "train.micro_batch_seconds=2"], folder, ranks, attempt
        )
        if attempt < len(layouts) - 1:
            _wait(lambda goal=goal: last_update(run.path) >= goal, processes, folder)
            if attempt % 2 == 0:
                _wait(lambda: _is_saving(run), processes, folder)
            time.sleep(rng.uniform(0, 0.1 if attempt % 2 else 0.005))
            for process in processes:
                process.kill()
        for process in processes:
            process.join(600)
        outcome.kills_inside_a_save += _is_saving(run)
    assert [process.exitcode for process in processes] == [0] * ranks, (folder / "log").read_text()
    return outcome


def _is_saving(run):
    return any(run.checkpoints.glob(".update-*.tmp"))


def _wait(condition, processes, folder):
    deadline = time.monotonic() + 240
    while not condition():
        is_running = all(process.is_alive() for process in processes)
        assert is_running and time.monotonic() < deadline, (folder / "log").read_text()
        time.sleep(0.002)


def _clips_and_noise(folder):
    seen = defaultdict(set)
    for line in (line for path in folder.glob("seen-*") for line in read_lines(path)):
        seen[line["update"]] |= {tuple(clip) for clip in line["clips"]}
    return seen


def check_kills(shards, folder, kills):
    """Returns how many kills fell inside a save: on one layout, and on changing ones."""
    updates = UPDATES_A_KILL * kills
    whole = train(shards, folder / "whole", updates, [(2, 2)])

    same = train(shards, folder / "same", updates, [(2, 2)] * (kills + 1))
    assert losses_of(same.run.path) == losses_of(whole.run.path)
    found, wanted = Checkpoint.find(same.run.path), Checkpoint.find(whole.run.path)
    assert all(
        torch.equal(found.read(kind, name), wanted.read(kind, name))
        for kind in KINDS
        for name in wanted.state["parameters"]
    )

    rng, layouts = random.Random(0), [(2, 2)]
    while len(layouts) <= kills:
        layouts.append(rng.choice([new for new in LAYOUTS if new[0] != layouts[-1][0] and new[1] != layouts[-1][1]]))
    moved = train(shards, folder / "moved", updates, layouts, seed=1)
    losses = dict(losses_of(moved.run.path))
    assert [update for update, _ in losses_of(moved.run.path)] == list(range(1, updates + 1))
    assert _clips_and_noise(folder / "moved") == _clips_and_noise(folder / "whole")
    assert moved.resumed_from
    for checkpoint in map(Checkpoint, moved.resumed_from):
        assert losses[checkpoint.update + 1] == pytest.approx(plain_loss(checkpoint), rel=TOLERANCE)
    return same.kills_inside_a_save, moved.kills_inside_a_save
