"""Compiled and checkpointed blocks against plain PyTorch."""

import os
import shutil
import weakref

import pytest
import torch

from tests.harness.plain_loop import assert_same_as_plain, plain_run, relative_error
from tests.harness.ranks import ROOT, TINY_FLOW, matrix, train_all
from tests.models.tiny import SPEAKING, batch_of, clip_losses, noise_clip, tiny_model
from tts_ds.config.load import load_recipe
from tts_ds.distributed.world import World
from tts_ds.nn.attention import AttentionContext, attend_padded, attend_variable_length
from tts_ds.nn.packing import Packing
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.engine.compile import BlockCompiler, letting_go_of_weights

# Heads as wide as the flash kernel needs.
SMALL = ["model.width=32", "model.heads=2", "model.position_groups=2", "model.position_kernel=17", "train.updates=4"]
CHECKPOINTED, COMPILED = "train.activation_checkpointing=true", "train.compile=true"


def check_runs(ranks, runs, shards, folder):
    common = [TINY_FLOW, f"data.path={shards}", "checkpoint.every=1", *SMALL]
    plain = plain_run(load_recipe(common[0], common[1:]))
    outcomes = train_all(
        ranks, {name: [*common, "train.micro_batch_seconds=1.1", *runs[name]] for name in runs}, folder
    )
    for outcome in outcomes.values():
        assert_same_as_plain(outcome, plain)
    return {name: outcome.log for name, outcome in outcomes.items()}


@pytest.mark.slow
def test_fast_and_lean_paths_give_the_plain_run_on_every_stage(tone_shards, tmp_path):
    ways = {"compiled": [COMPILED], "checkpointed": [CHECKPOINTED], "both": [COMPILED, CHECKPOINTED]}
    runs = {f"{way}-{stage}": [f"train.deepspeed=zero{stage}", *ways[way]] for stage in range(4) for way in ways}
    runs = {
        name: runs[name] for name in matrix(runs, ["checkpointed-0", "compiled-1", "both-2", "compiled-3", "both-3"])
    }
    for name, log in check_runs(2, runs, tone_shards, tmp_path).items():
        assert ("compiling the model" in log) == (COMPILED in runs[name])
        assert "cannot be compiled" not in log


@pytest.mark.slow
def test_a_rank_that_cannot_compile_goes_on_beside_one_that_can(tone_shards, tmp_path, monkeypatch):
    compiler = tmp_path / "bin" / "g++"
    compiler.parent.mkdir()
    compiler.write_text(
        f'#!/bin/sh\n[ "$RANK" != 1 ] && exec {shutil.which("g++")} "$@"\ntouch {tmp_path}/no; exit 1\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", str(compiler.parent), prepend=os.pathsep)
    log = check_runs(2, {"run": [COMPILED, "train.deepspeed=zero2"]}, tone_shards, tmp_path)["run"]
    assert (tmp_path / "no").exists() and log.count("cannot be compiled on rank 1") == 1 and "on rank 0" not in log


@pytest.mark.slow
def test_no_rank_depends_on_how_another_compiles_in_any_family(tone_shards, coded_shards, tmp_path):
    """Each pass gives the ranks unequal clips. The order of gradients is settled before Inductor, which is slow."""
    backend = os.environ.get("TTS_DS_TEST_COMPILER", "aot_eager")
    ways = {
        "zero1": ["train.deepspeed=zero1", f"compilers={backend},{backend}"],
        "zero2": ["train.deepspeed=zero2", f"compilers={backend},{backend}"],
        **{f"mixed-{stage}": [f"train.deepspeed=zero{stage}", f"compilers={backend},"] for stage in range(4)},
    }
    ways = {name: ways[name] for name in matrix(ways, ["mixed-1", "mixed-2"])}
    recipes = {family: str(ROOT / "tests" / f"tiny-{family}.yaml") for family in SPEAKING}
    recipes = {family: recipe for family, recipe in recipes.items() if tiny_model(recipe).blocks()}
    assert set(recipes) >= {"flow", "gradtts", "gpt", "lm"}
    keys = [f"data.path={tone_shards}", "train.updates=4", "data.batch_seconds=3", "checkpoint.every=1"]
    keys = dict.fromkeys(recipes, keys) | {"lm": [*keys, f"data.path={coded_shards}"]}
    runs = {
        f"{family}-{way}": [recipes[family], *keys[family], COMPILED, *ways[way]] for family in recipes for way in ways
    }
    outcomes = train_all(2, runs, tmp_path)
    for family, recipe in recipes.items():
        plain = plain_run(load_recipe(recipe, keys[family]))
        for outcome in (outcomes[f"{family}-{way}"] for way in ways):
            assert_same_as_plain(outcome, plain)
            assert "compiling the model" in outcome.log
            assert "cannot be compiled" not in outcome.log
            assert any(line["clips"] % 2 for line in outcome.metrics)


@pytest.mark.slow
def test_zero3_trains_a_block_that_follows_only_frozen_layers(tone_shards, tmp_path):
    keys = [TINY_FLOW, f"data.path={tone_shards}", "train.micro_batch_seconds=1.1", "train.updates=4"]
    frozen = "finetune.freeze=text,backbone.time,backbone.input,backbone.position"
    tuning = [*keys, f"finetune.source={tmp_path}/source", frozen]
    runs = {"source": keys} | {f"zero{stage}": [*tuning, f"train.deepspeed=zero{stage}"] for stage in (0, 3)}
    outcomes = train_all(2, runs, tmp_path)
    norms = [[line["grad_norm"] for line in outcomes[name].metrics] for name in ("zero3", "zero0")]
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)
    saved = [Checkpoint.find(outcomes[name].folder.path) for name in ("zero3", "zero0")]
    names = [name for name in saved[0].state["parameters"] if name.startswith("backbone.blocks.0.")]
    assert relative_error(*({name: checkpoint.read("exp_avg", name) for name in names} for checkpoint in saved)) < 1e-3


def loss_and_gradients(model, samples, device):
    clips = [noise_clip(key, count, 3) for key, count in enumerate(samples)]
    model.zero_grad()
    loss = sum(values.sum() for values in clip_losses(model, batch_of(model, clips, device)).values())
    loss.backward()
    return loss.item(), {name: value.grad.float() for name, value in model.named_parameters()}


@pytest.mark.parametrize(
    ("device", "dtype", "backbone", "tolerance"),
    [
        pytest.param("cpu", torch.float32, "dit", 1e-4, marks=pytest.mark.slow),
        pytest.param("cuda", torch.bfloat16, "dit", 0.05, marks=pytest.mark.gpu),
        pytest.param("cuda", torch.bfloat16, "multirate", 0.05, marks=pytest.mark.gpu),
        pytest.param("cuda", torch.bfloat16, "unett", 0.05, marks=pytest.mark.gpu),
    ],
)
def test_one_graph_serves_every_batch(device, dtype, backbone, tolerance, capsys, gpu_device):
    device = gpu_device if device == "cuda" else device
    torch.compiler.reset()
    keys = [*SMALL, f"model.backbone={backbone}"]
    if backbone == "multirate":
        keys.append("model.outer_layers=1")
    plain, fast = (tiny_model(TINY_FLOW, keys).to(device, dtype) for _ in range(2))
    compiler = BlockCompiler(World(0, 1, torch.device(device), "gloo", torch.distributed.HashStore()))
    for block in fast.blocks():
        block.forward = compiler.compiled(block)
    for index, samples in enumerate([(3000, 4000), (5000,), (900, 2000, 40_000, 700, 1200), (200,) * 32]):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            (loss, gradients), wanted = (loss_and_gradients(model, samples, device) for model in (fast, plain))
        assert loss == pytest.approx(wanted[0], rel=tolerance)
        assert relative_error(gradients, wanted[1]) < tolerance
    assert "cannot be compiled" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [attend_variable_length, attend_padded])
def test_a_block_with_the_gpus_attention_is_one_graph(kernel, monkeypatch):
    monkeypatch.setattr("tts_ds.nn.attention.fastest_kernel", lambda *_: kernel)
    block = tiny_model(TINY_FLOW, SMALL).blocks()[0].to("meta", torch.bfloat16)
    x, time = (torch.empty(rows, 32, device="meta", dtype=torch.bfloat16) for rows in (30, 3))
    attention_context = AttentionContext(Packing(torch.tensor([10, 20]), x.device), x, heads=2)
    torch.compile(block.forward, backend="aot_eager", fullgraph=True, dynamic=True)(
        x, time, attention_context
    ).sum().backward()
    assert all(parameter.grad is not None for parameter in block.parameters())


def test_a_forward_pass_keeps_no_gathered_weight_alive():
    layer, x = torch.nn.Linear(3, 2), torch.ones(1, 3, requires_grad=True)
    values, storage = layer.weight.detach().clone(), weakref.ref(layer.weight.untyped_storage())
    output = letting_go_of_weights(layer, layer.forward)(x)
    layer.weight.data = values
    assert storage() is None
    output.sum().backward()
    assert torch.equal(x.grad[0], values.sum(0))
