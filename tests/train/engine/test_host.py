"""What keeps a GPU fast, as far as a CPU can show it: aligned weights, few shapes, and few waits and collectives."""

import gc
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.overrides import TorchFunctionMode

from tests.codecs import PUBLISHED_BACKBONES
from tests.harness.bare_model import BareModel
from tests.harness.on_ranks import on_ranks
from tests.harness.ranks import ROOT, TINY_FLOW, matrix
from tests.models.tiny import completed, outputs
from tests.support.host_waits import count_updates
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe, shipped_recipes
from tts_ds.contract import ModelSetup
from tts_ds.distributed.world import World
from tts_ds.models import build_model
from tts_ds.train.engine.compile import BlockCompiler
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.engine.engine import EngineSetup, PartEngine
from tts_ds.train.start.build import build_context
from tts_ds.utils.buckets import bucket


def test_buckets_are_few_aligned_and_close():
    sizes = range(1024, 2 * 16_384)
    assert all(size <= bucket(size) < size * 17 / 16 and bucket(size) % 8 == 0 for size in sizes)
    assert len({bucket(size) for size in sizes}) == 5 * 16 + 1


class PlannedShapes(TorchFunctionMode):
    """The inputs for which cuDNN and cuFFT would make a plan."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, arguments=(), named=None):
        if function in (torch.conv1d, torch.conv2d, torch.conv_transpose1d, torch.fft.rfft, torch.stft):
            self.seen.add(
                (function, *(argument.shape for argument in arguments[:2] if isinstance(argument, torch.Tensor)))
            )
        return function(*arguments, **named or {})


@pytest.mark.slow
@pytest.mark.parametrize("family", ["flow", "gpt"])
def test_50_batches_share_a_few_shapes_and_one_graph(family, tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", f"run.dir={tmp_path}", "data.batch_seconds=20", "train.updates=50"]
    world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    context = build_context(load_recipe(ROOT / "tests" / f"tiny-{family}.yaml", keys), world)
    model, graphs, planned, block_shapes = context.new_model(), CompileCounter(), PlannedShapes(), set()
    phase, blocks = model.phases(50)[-1], model.blocks()
    loader = replace(context.loader, with_references=phase.uses_references)

    def note_shape(_, inputs):
        packing = inputs[-1].packing
        block_shapes.add((len(inputs[0]), packing.clips_bound, packing.longest_bound))

    blocks[0].register_forward_pre_hook(note_shape)
    batches, plans_a_pass = [], 0
    for update in range(1, 51):
        with planned, torch.no_grad():
            batches.append(context.collate(loader.batch(update).micro_batches[0]))
            outputs(model, batches[-1], phase)
        plans_a_pass = plans_a_pass or len(planned.seen)
    assert len({int(batch.frame_lengths.sum()) for batch in batches}) > 35
    assert len(block_shapes) <= 24
    assert len(planned.seen) <= 16 * plans_a_pass

    torch.compiler.reset()
    compiler = BlockCompiler(world)
    for block in blocks:
        block.forward = compiler.compiled(block)
    with torch.compiler.set_stance(force_backend=graphs):
        for batch in batches:
            outputs(model, batch, phase)
    assert graphs.frame_count == 1


@pytest.mark.slow
def test_by_default_a_further_micro_batch_adds_no_collective_and_no_wait(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", f"run.dir={tmp_path}"]
    variants = [[*keys, "train.precision=bf16"], keys, [*keys, "train.precision=bf16", "train.deepspeed=zero2"]]
    bf16, fp32, zero2 = on_ranks(2, count_updates, TINY_FLOW, variants)
    # The units, the metrics and the norm; and a reduce-scatter and an all-gather for matrices and for vectors.
    assert bf16 == [{"collectives": 3 + 2 * 2, "wait in step.py": 1, "wait in gradients.py": 1}] * 2
    assert fp32[0] == fp32[1]
    assert zero2[0]["collectives"] < zero2[1]["collectives"]


class Weights(nn.Module):
    """As far as alignment goes, the same as parameters of these shapes. It notes which lay off 16 bytes when used."""

    def __init__(self, shapes):
        super().__init__()
        for index, shape in enumerate(shapes):
            elements = 64 + torch.Size(shape).numel() % 64
            values = torch.ones([1, elements] if len(shape) > 1 else [elements], dtype=torch.bfloat16)
            self.register_parameter(f"weight{index}", nn.Parameter(values))
        self.misaligned = set()

    def forward(self):
        self.misaligned |= {name for name, weight in self.named_parameters() if weight.data_ptr() % 16}
        return torch.cat([weight.flatten() for weight in self.parameters()]).float().mean()


def misaligned(world, listing):
    """For each model and stage, how many parameters were off 16 bytes in an update or in the next."""
    found = {}
    for name, shapes in json.loads(Path(listing).read_text()).items():
        for stage in range(4):
            gc.freeze()
            model = BareModel({"all": Weights(shapes)})
            names = [name for name, _ in model.named_parameters()][::-1]
            setup = EngineSetup(world, DeepSpeedConfig(f"zero{stage}"), "bf16", load_recipe("flow-f5").optimizer)
            with closing(PartEngine(setup, model, ["all"], names, {}, lambda *_: None)) as engine:
                for _ in range(2):
                    engine.accumulate(model["all"], is_last=True)
                    assert engine.step(1e-3)
            found[f"{name} zero{stage}"] = sum(world.gather(len(model["all"].misaligned)))
    return found


@pytest.fixture(scope="module")
def shipped_shapes(tmp_path_factory):
    shapes = {}
    for name in set(shipped_recipes()) - {"finetune", "distill"}:
        # Two layers of the published shapes, so that nothing is fetched.
        published = {**PUBLISHED_BACKBONES[name], "num_hidden_layers": 2} if name in PUBLISHED_BACKBONES else {}
        keys = [f"model.architecture.{key}={value}" for key, value in published.items()]
        if keys:
            keys.append("model.backbone=")
        recipe = load_recipe(name, keys)
        setup = ModelSetup(101, MelSettings.of(recipe.audio, 24_000), speakers=3)
        setup = completed(recipe, setup, channels=8, codebook_size=2048)
        model = build_deferred(lambda: build_model(recipe.model, setup)).model  # noqa: B023
        shapes[name] = [list(parameter.shape) for parameter in model.parameters()]
    path = tmp_path_factory.mktemp("shapes") / "shapes.json"
    path.write_text(json.dumps(shapes))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("ranks", matrix([1, 2], [2]))
def test_every_parameter_of_every_shipped_recipe_is_aligned_in_bf16(shipped_shapes, ranks):
    found = on_ranks(ranks, misaligned, str(shipped_shapes))
    assert len(found) == 4 * (len(shipped_recipes()) - 2)
    assert not {name: count for name, count in found.items() if count}
