"""Doctor's arithmetic of memory and traffic, against the tensors and the collectives of real engines on two ranks."""

import gc
import json
from contextlib import closing

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.harness.bare_model import BareModel
from tests.harness.on_ranks import on_ranks
from tests.harness.ranks import ROOT
from tts_ds.config.load import load_recipe
from tts_ds.doctor.estimate.hardware import Gpu, Hardware
from tts_ds.doctor.estimate.memory import Machine, rank_memory
from tts_ds.doctor.estimate.model_size import ModelSize
from tts_ds.doctor.estimate.timing import bytes_sent
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.engine import EngineSetup, PartEngine
from tts_ds.train.engine.sharded_state import ShardedState

pytestmark = pytest.mark.slow

RANKS, MICRO_BATCHES, LAYERS, WIDTH = 2, 3, 48, 128
PARAMETERS = LAYERS * WIDTH**2
CONFIGS = ["zero0", "zero1", "zero2", "zero3", "zero2-offload", "zero3-offload"]
# As in a large model, a bucket is a small part of the whole, and ZeRO-3 keeps no weight whole between its uses.
SMALL_BUCKETS = {
    "reduce_bucket_size": WIDTH**2,
    "stage3_prefetch_bucket_size": WIDTH**2,
    "stage3_max_live_parameters": WIDTH**2,
    "stage3_param_persistence_threshold": 0,
}


class RingTraffic(TorchDispatchMode):
    """Adds up the bytes that each link of a ring would carry for the collectives that are called."""

    def __init__(self):
        super().__init__()
        self.bytes = 0

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        if operator.namespace == "c10d":
            # The largest argument is the whole: a gather's output, or a reduction's input.
            whole = max(
                sum(leaf.nbytes for leaf in tree_leaves(argument) if isinstance(leaf, torch.Tensor))
                for argument in arguments
            )
            trips = 2 if "allreduce" in operator.__name__ else 1
            self.bytes += trips * whole * (RANKS - 1) / RANKS
        return operator(*arguments, **named or {})


def live_bytes():
    """Return the bytes of all the tensors that this process still holds, with their gradients."""
    gc.collect()
    tensors = [found for found in gc.get_objects() if issubclass(type(found), torch.Tensor)]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
    return sum(storages.values())


def recipe_for(path):
    return load_recipe("flow-base", [f"train.deepspeed={path}", "optimizer.name=adamw"])


def measure(world, path):
    """Make two updates in bf16, and return the second's traffic and the bytes that are held after it."""
    # Only objects that are made from here on are searched for tensors.
    gc.freeze()
    layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False, dtype=torch.bfloat16) for _ in range(LAYERS)))
    model = BareModel({"layers": layers})
    names = [name for name, _ in model.named_parameters()][::-1]
    setup = EngineSetup(world, DeepSpeedConfig(path), "bf16", recipe_for(path).optimizer)
    with closing(PartEngine(setup, model, ["layers"], names, {}, lambda *_: None)) as engine:
        state = ShardedState(world, engine.shards, setup.deepspeed.stage == 0, {}, has_ema=True)
        for _ in range(2):
            with RingTraffic() as traffic:
                for number in range(1, MICRO_BATCHES + 1):
                    inputs = torch.ones(1, WIDTH, dtype=torch.bfloat16, requires_grad=True)
                    engine.accumulate(lambda x=inputs: layers(x).float().sum(), is_last=number == MICRO_BATCHES)
                assert engine.step(1e-3) is not None
            state.update_ema(0.9)
        return {"sent": traffic.bytes, "held": live_bytes()}


def measure_all(world, paths):
    return {name: measure(world, path) for name, path in paths.items()}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for name in CONFIGS:
        config = json.loads((ROOT / "ds_configs" / f"{name}.json").read_text())
        config["zero_optimization"] |= SMALL_BUCKETS
        (folder / f"{name}.json").write_text(json.dumps(config))
    return {name: str(folder / f"{name}.json") for name in CONFIGS}


@pytest.fixture(scope="module")
def measured(paths):
    return on_ranks(RANKS, measure_all, paths)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_estimated_traffic_is_that_of_an_updates_collectives(name, paths, measured):
    # The ring's arithmetic is NCCL's, which has a reduce-scatter of its own.
    gpus = Hardware(RANKS, Gpu("GPU", 1e9, ("bf16",)))
    estimate = bytes_sent(recipe_for(paths[name]), gpus, PARAMETERS, MICRO_BATCHES)
    assert measured[name]["sent"] / PARAMETERS == pytest.approx(estimate / PARAMETERS, rel=0.02)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_estimated_memory_is_what_an_engine_holds_between_updates(name, paths, measured):
    size = ModelSize(PARAMETERS, PARAMETERS, fixed_activations=0, activations_a_second=0)
    estimate = rank_memory(recipe_for(paths[name]), size, "bf16", Machine(RANKS, process_bytes=0)).host.held
    assert measured[name]["held"] / PARAMETERS == pytest.approx(estimate / PARAMETERS, rel=0.02)
