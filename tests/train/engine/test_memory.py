"""The arithmetic of a rank's memory, and the sizes that it starts from."""

import json

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from tests.harness.ranks import TINY_FLOW, TOY
from tests.models.tiny import batch_of
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.contract import GENERATOR, Loss, ModelSetup, Output, Phase
from tts_ds.distributed.world import World
from tts_ds.doctor.estimate.memory import Machine, rank_memory
from tts_ds.doctor.estimate.model_size import ModelSize, kept_bytes
from tts_ds.errors import UserError
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.engine import parameter_groups
from tts_ds.train.engine.internals import ParameterShard
from tts_ds.train.engine.sharded_state import ShardedState

BILLION = 10**9
SIZE = ModelSize(BILLION, BILLION, fixed_activations=0, activations_a_second=1e6)
SETUP = ModelSetup(12, MelSettings.of(load_recipe(TOY, []).audio, 8000))
GPUS = Machine(8, process_bytes=0, gpu_process_bytes=0)


def memory_of(config, *keys, precision="bf16", machine=GPUS):
    return rank_memory(load_recipe("flow-base", [f"train.deepspeed={config}", *keys]), SIZE, precision, machine)


@pytest.mark.parametrize(("config", "bytes_on_gpu"), [("zero2-offload", 2), ("zero3-offload", 0)])
def test_offload_leaves_at_most_the_weights_on_a_gpu_and_the_rest_on_its_host(config, bytes_on_gpu):
    """tests/doctor/test_real_engine.py compares the total on a CPU with an engine's tensors."""
    memory, on_cpu = memory_of(config), memory_of(config, machine=Machine(8, process_bytes=0))
    assert memory.gpu.held == bytes_on_gpu * BILLION
    assert memory.gpu.held + memory.host.held == on_cpu.host.held


def test_the_peak_falls_from_stage_to_stage():
    peaks = [memory_of(f"zero{stage}").gpu.peak for stage in range(4)]
    assert peaks == sorted(set(peaks), reverse=True)


def test_on_a_cpu_all_is_on_the_host_and_saving_copies_nothing():
    memory = memory_of("zero2", precision="fp32", machine=Machine(2, process_bytes=7))
    assert memory.gpu is None
    assert memory.host.peak == 7 + (4 + 16 / 2) * BILLION + memory.host.update
    assert memory_of("zero2").host.saving == 16 / 8 * BILLION


def test_activations_follow_the_pass_and_evaluation_can_be_turned_off():
    assert memory_of("zero2", "train.micro_batch_seconds=50").gpu.activations == 50e6
    assert memory_of("zero2", "data.batch_seconds=80").gpu.activations == 10e6
    assert memory_of("zero3").gpu.evaluation == 4 * BILLION
    assert memory_of("zero3", "monitor.enabled=false", "train.held_out_every=0").gpu.evaluation == 0


class Chain(nn.Module):
    """Three blocks, of which each keeps its input and the output of its tanh."""

    setup = SETUP

    def __init__(self):
        super().__init__()
        self.chain = nn.Sequential(*(nn.Sequential(nn.Linear(10, 40), nn.Tanh(), nn.Linear(40, 10)) for _ in range(3)))

    def blocks(self):
        return list(self.chain)

    def losses(self, part, batch, step, handover):
        return Output({"sum": Loss(self.chain(torch.ones(100, 10)).sum(dim=1), "clips")})


@pytest.mark.parametrize(("recomputes", "widths"), [(False, 3 * (10 + 40)), (True, 3 * 10 + 40)])
def test_what_a_pass_keeps_is_counted_once_and_without_the_weights(recomputes, widths):
    model = Chain()
    assert kept_bytes(model, Phase("main", parts=(GENERATOR,)), batch_of(model), recomputes) == 4 * 100 * widths


def test_leaving_out_large_products_changes_no_size(monkeypatch):
    computed = ModelSize.of(recipe := load_recipe(TINY_FLOW, []), SETUP, "fp32", 1)
    monkeypatch.setattr("tts_ds.doctor.estimate.model_size._LARGE_MATRIX", 1)
    assert ModelSize.of(recipe, SETUP, "fp32", 1) == computed


def test_half_precision_and_recomputing_shrink_the_activations_of_flow():
    def size(precision, *keys):
        return ModelSize.of(load_recipe(TINY_FLOW, ["model.layers=6", *keys]), SETUP, precision, 1).activations(10)

    assert 0.5 < size("bf16") / size("fp32") < 0.9
    assert 0 < size("fp32", "train.activation_checkpointing=true") < 0.7 * size("fp32")


def test_a_family_with_phases_is_sized_by_its_largest():
    size = ModelSize.of(load_recipe(TOY, []), SETUP, "fp32")
    assert size.parameters - size.trained == 13 * 5 + 5


def test_the_ema_of_neighbouring_pieces_is_one_tensor():
    flat = torch.arange(10.0)
    pieces = [ParameterShard("a", 0, {"weights": flat[1:4]}), ParameterShard("b", 2, {"weights": flat[5:9]})]
    state = ShardedState(World(0, 1, torch.device("cpu"), "gloo", None), pieces, False, {}, True)
    state.update_ema(0.5)
    assert [piece.tensors["ema"].tolist() for piece in pieces] == [[0.5, 1, 1.5], [2.5, 3, 3.5, 4]]
    assert len({StorageWeakRef(piece.tensors["ema"].untyped_storage()) for piece in pieces}) == 1


def test_groups_end_at_their_size_and_keep_biases_apart():
    layers = nn.Sequential(*(nn.Linear(3, 3) for _ in range(3)))
    groups = parameter_groups(dict(layers.named_parameters()), 0.1, largest=10)
    assert [(len(group["params"]), group["weight_decay"]) for group in groups] == [(2, 0.1), (1, 0.1), (3, 0.0)]


@pytest.mark.parametrize("name", ["zero2", "zero3", "zero2-offload", "zero3-offload"])
def test_a_gpu_overlaps_buckets_that_are_smaller_than_the_model(name):
    for on_gpu in (True, False):
        completed = DeepSpeedConfig(name).complete(precision="bf16", clip_norm=1, parameters=10**8, on_gpu=on_gpu)
        assert completed["zero_optimization"]["overlap_comm"] == on_gpu
        assert completed["zero_optimization"]["reduce_bucket_size"] == pytest.approx(10**8 / 8, rel=1e-3)


def test_a_files_own_bucket_size_is_kept_if_it_is_a_number(tmp_path):
    path = tmp_path / "own.json"
    path.write_text(json.dumps({"zero_optimization": {"stage": 2, "reduce_bucket_size": 5e8}}))
    assert DeepSpeedConfig(str(path)).buckets(1000).reduce == 5e8
    path.write_text(json.dumps({"zero_optimization": {"stage": 2, "reduce_bucket_size": "large"}}))
    with pytest.raises(UserError, match="reduce_bucket_size is 'large'"):
        DeepSpeedConfig(str(path))
