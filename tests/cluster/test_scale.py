"""What must hold for hundreds of ranks: the files that each opens, the hub's load, and the groups' timeouts."""

import json
import math
import random

import pytest
import torch
from safetensors.torch import save_file

from tests.evaluation.models import write_wavlm
from tests.harness.ranks import TOY, environment
from tests.harness.watched_rank import STAGES, STALL_SECONDS
from tts_ds.config.load import load_recipe
from tts_ds.distributed.launcher import run_ranks
from tts_ds.distributed.world import World
from tts_ds.runs import checkpoint, slices
from tts_ds.runs.checkpoint import Checkpoint, DamagedCheckpointError, rank_file
from tts_ds.runs.jsonl import read_lines
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.train.train_module import fetch_once
from tts_ds.utils.pretrained import Pretrained

RANKS = 512
WEIGHTS = {"matrix": torch.arange(5000.0), "bias": -torch.arange(100.0), "table": torch.arange(1024.0) / 7}


def cut_each(rank):
    """As ZeRO-3 does."""
    sizes = {name: math.ceil(len(values) / RANKS) for name, values in WEIGHTS.items()}
    return {name: range(len(WEIGHTS[name]))[rank * size : (rank + 1) * size] for name, size in sizes.items()}


def cut_end_to_end(rank):
    """As ZeRO-1 and 2 do."""
    size, before, own = math.ceil(sum(map(len, WEIGHTS.values())) / RANKS), 0, {}
    for name, values in WEIGHTS.items():
        own[name] = range(len(values))[max(0, rank * size - before) : max(0, (rank + 1) * size - before)]
        before += len(values)
    return own


@pytest.fixture(scope="module", params=[cut_each, cut_end_to_end])
def saved(request, tmp_path_factory):
    folder, held = tmp_path_factory.mktemp("checkpoint"), []
    for rank in range(RANKS):
        own = {name: part for name, part in request.param(rank).items() if part}
        tensors = {f"weights/{name}": WEIGHTS[name][list(part)] for name, part in own.items()}
        starts = json.dumps({name: part.start for name, part in own.items()})
        save_file(tensors, folder / rank_file(rank), {"starts": starts})
        held.append({name: (part.start, len(part)) for name, part in own.items()})
    state = {"version": 1, "update": 1, "setup": {}, "recipe": load_recipe(TOY).to_dict(), "ranks": RANKS}
    state |= {"parameters": {name: [len(values)] for name, values in WEIGHTS.items()}, "slices": slices.index_of(held)}
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "tokenizer.model").touch()
    return folder, request.param


@pytest.fixture
def opened(monkeypatch):
    names, real = [], checkpoint.safe_open
    monkeypatch.setattr(checkpoint, "safe_open", lambda path, **more: names.append(path.name) or real(path, **more))
    return names


@pytest.mark.parametrize("rank", [0, 99, 417, 500])
def test_one_of_512_ranks_opens_one_file(saved, opened, rank):
    stored, cut = Checkpoint(saved[0]), saved[1]
    for name, own in cut(rank).items():
        assert stored.read("weights", name, own.start, own.stop).equal(WEIGHTS[name][list(own)])
        stored.read_share("weights", name, rank, RANKS)
    assert opened == [rank_file(rank)]


@pytest.mark.parametrize("readers", [1, 7, 64, 700])
def test_any_number_of_ranks_read_each_weight_once_from_few_files(saved, opened, readers):
    stored, found = Checkpoint(saved[0]), {name: [] for name in WEIGHTS}
    for reader in range(readers):
        stored.release()
        opened.clear()
        for name in WEIGHTS:
            found[name] += stored.read_share("weights", name, reader, readers).items()
        assert len(opened) <= math.ceil(RANKS / readers) + 1
    for name, shares in found.items():
        assert torch.cat([values for _, values in sorted(shares, key=lambda share: share[0])]).equal(WEIGHTS[name])


def test_without_an_index_the_headers_give_the_same_one(saved):
    stored = Checkpoint(saved[0])
    written, stored.index, draws = stored.index, None, random.Random(0)
    for start, stop in (sorted(draws.sample(range(5001), 2)) for _ in range(10)):
        assert stored.read("weights", "matrix", start, stop).equal(WEIGHTS["matrix"][start:stop])
    assert stored.index == written
    assert max(map(len, written.values())) <= 3


def test_an_index_with_a_gap_is_damage(saved):
    stored = Checkpoint(saved[0])
    stored.index["matrix"].pop()
    for read in (lambda: stored.read("weights", "matrix"), lambda: stored.read_share("weights", "matrix", 0, 2)):
        with pytest.raises(DamagedCheckpointError, match="weights/matrix is incomplete"):
            read()


@pytest.fixture(scope="module")
def watched(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    assert run_ranks(["-m", "tests.harness.watched_rank", str(tone_shards), str(folder)], 2, environment()) == 0
    return folder, [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("stage", STAGES)
def test_a_resumed_rank_opens_its_own_file_and_the_run_goes_on_at_its_stage(watched, stage):
    folder, ranks = watched
    assert [each["files"][f"{stage}-resumed"] for each in ranks] == [[rank_file(0)], [rank_file(1)]]
    whole, resumed = (Checkpoint.find(folder / name) for name in (stage, f"{stage}-resumed"))
    for name in whole.state["parameters"]:
        for kind in ("weights", "ema"):
            torch.testing.assert_close(resumed.read(kind, name), whole.read(kind, name))
    assert [line["zero_stage"] for line in read_lines(folder / f"{stage}-resumed/metrics.jsonl")] == [int(stage[4])] * 4


def test_a_stage_that_is_named_overrules_the_stored_one(watched, tmp_path):
    run = f"run.dir={watched[0]}/zero2"
    (tmp_path / "mine.yaml").write_text(f"extends: {TOY}\ntrain:\n  deepspeed: zero3\n")
    assert load_run_recipe(TOY, [run, "train.deepspeed=zero1"]).train.deepspeed == "zero1"
    assert load_run_recipe(str(tmp_path / "mine.yaml"), [run]).train.deepspeed == "zero3"


def test_every_process_group_has_one_timeout(watched):
    for rank in watched[1]:
        # The world's, and those that DeepSpeed made.
        assert len(rank["timeouts"]) > 1
        assert set(rank["timeouts"]) == {STALL_SECONDS + 60}


def test_later_ranks_ask_the_hub_only_for_what_their_cache_lacks(hub):
    pytest.importorskip("transformers")
    write_wavlm(hub.repositories / "lab/speech")
    source, requests = Pretrained("lab/speech", "key", "a model", also_needs="torch"), []
    # The second rank, first on a node with an empty cache, and then with a full one.
    later = World(1, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    for _ in range(2):
        before = len(hub.requests)
        fetch_once(later, lambda: source.model("AutoModel"))
        requests.append(len(hub.requests) - before)
    assert requests[0] > 0 == requests[1]
