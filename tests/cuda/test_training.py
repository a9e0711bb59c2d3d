"""Training on the CUDA path against plain PyTorch on the CPU, on one rank."""

import functools
import json
from contextlib import closing
from dataclasses import replace

import pytest

from tests.cuda import library
from tests.cuda.library import is_on_the_mock
from tests.evaluation.models import write_wavlm
from tests.harness.on_ranks import on_ranks
from tests.harness.plain_loop import plain_run, relative_error
from tests.harness.ranks import GPU_TESTS_ON_CPU, ROOT, train_all
from tests.models.tiny import SPEAKING
from tts_ds.config.load import load_recipe
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.jsonl import read_lines
from tts_ds.train.engine.graphs import WATCHED_UPDATES
from tts_ds.train.start.build import build_context
from tts_ds.train.step import TrainStep

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(GPU_TESTS_ON_CPU, reason="a CPU has no graphs and no waits")]

VOCODERS = ("vocoder", "vocoder-gan")
STAGES = ["zero0", "zero1", "zero2", "zero3", "zero2-offload", "zero3-offload"]
MUON = ["optimizer.name=muon", "train.updates=2", "train.micro_batch_seconds=4"]
WATCHED = [
    "monitor.enabled=true",
    "monitor.samples=1",
    "eval.every=100",
    "eval.mos_model=none",
    "eval.speaker_model=none",
]
# Heads as wide as the flash kernel needs.
WIDE_ENOUGH = {"flow": ["model.width=32"], "distill": ["model.width=32"], "gpt": ["model.width=16"]}
GRAPHED = {
    "flow": ["flow"],
    "multi-rate flow": ["flow", "model.backbone=multirate", "model.layers=3", "audio.hop_length=80"],
    "flow with an aid": ["flow", "model.backbone=unett", "model.alignment=filler"],
    "gpt": ["gpt", "model.vae_share=0.09"],
    "lm": ["lm"],
}
LONG_ENOUGH = [f"train.updates={WATCHED_UPDATES + 3}", "data.batch_seconds=3", "train.micro_batch_seconds=2"]
UNWATCHED = ["train.held_out_every=0", "checkpoint.every=100", "train.compile=false"]


@pytest.fixture(scope="module")
def words(tone_shards, coded_shards, tmp_path_factory):
    own = WIDE_ENOUGH | {"styletts2": [f"model.speech_model={write_wavlm(tmp_path_factory.mktemp('wavlm'))}"]}

    def words_for(family, *more):
        shards = coded_shards if family == "lm" else tone_shards
        return [str(ROOT / "tests" / f"tiny-{family}.yaml"), f"data.path={shards}", *own.get(family, []), *more]

    return words_for


@pytest.fixture(scope="module")
def plain(words):
    @functools.cache
    def run(*arguments):
        recipe, *keys = words(*arguments)
        return plain_run(load_recipe(recipe, keys))

    return run


@pytest.fixture(scope="module")
def runs(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    runs = {family: words(family, *WATCHED) for family in SPEAKING}
    runs |= {stage: words("flow", *MUON, f"train.deepspeed={stage}") for stage in STAGES}
    runs |= {name: words(name, "eval.every=2", "eval.speaker_model=none", "eval.mos_model=none") for name in VOCODERS}
    runs["distill"] = words("distill", f"finetune.source={folder / 'flow'}")
    resumed = words("flow", *MUON, f"run.dir={folder / 'resumed'}")
    runs |= {"stopped": [*resumed, "train.stop_at=1", "train.deepspeed=zero2-offload"]}
    runs |= {"resumed": [*resumed, "train.deepspeed=zero1"]}
    for name, arguments in GRAPHED.items():
        for graphs in ("true", "false"):
            runs[f"{name} {graphs}"] = words(*arguments, *LONG_ENOUGH, *UNWATCHED, f"train.cuda_graphs={graphs}")
    runs = {name: [*run, "train.precision=bf16"] for name, run in runs.items()}
    runs["fp32"] = words("flow", *MUON)
    return train_all(1, runs, folder, gpu=True)


def losses_of(outcome):
    return [line["loss"] for line in outcome.metrics]


@pytest.mark.parametrize("family", SPEAKING)
def test_every_family_trains_probes_speaks_and_is_evaluated_in_bf16(runs, plain, family):
    outcome = runs[family]
    assert losses_of(outcome) == pytest.approx(plain(family).losses, rel=0.05)
    assert "cuda" in outcome.log and "failed" not in outcome.log
    assert list(read_lines(outcome.folder.monitor)) and list(outcome.folder.path.glob("samples/*/*.wav"))
    assert outcome.metrics[-1]["held_out_loss"] > 0 and list(read_lines(outcome.folder.path / "eval.jsonl"))


@pytest.mark.parametrize("name", VOCODERS)
def test_the_vocoders_train_and_are_evaluated_in_bf16(runs, plain, name):
    assert losses_of(runs[name]) == pytest.approx(plain(name).losses, rel=0.05)
    assert "cuda" in runs[name].log and "failed" not in runs[name].log and runs[name].metrics[-1]["eval/mcd"] > 0


def test_a_flow_is_distilled_in_bf16(runs):
    assert "cuda" in runs["distill"].log and "failed" not in runs["distill"].log
    assert all(line["grad_norm"] > 0 and not line.get("skipped") for line in runs["distill"].metrics)


@pytest.mark.parametrize("name", [*STAGES, "resumed", "fp32"])
def test_muon_follows_the_cpu_on_every_stage_and_through_a_resume(runs, plain, name):
    wanted, saved = plain("flow", *MUON), Checkpoint.find(runs[name].folder.path)
    tolerance = 1e-3 if name == "fp32" else 0.01
    assert losses_of(runs[name]) == pytest.approx(wanted.losses, rel=tolerance)
    assert relative_error({key: saved.read("weights", key) for key in wanted.weights}, wanted.weights) < tolerance


@pytest.mark.parametrize("name", GRAPHED)
def test_graphs_give_the_plain_run(runs, name):
    graphed, plain = runs[f"{name} true"], runs[f"{name} false"]
    assert "recorded CUDA graphs" in graphed.log and "CUDA graphs" not in plain.log
    for field in ("loss", "grad_norm"):
        assert [line[field] for line in graphed.metrics] == pytest.approx([line[field] for line in plain.metrics], 0.02)
    saved = [Checkpoint.find(outcome.folder.path) for outcome in (graphed, plain)]
    names = [name for name in saved[0].state["parameters"] if not name.startswith("vae.")]
    assert relative_error(*({name: each.read("exp_avg", name) for name in names} for each in saved)) < 0.03


def costs_of_updates(world, recipe, variants):
    """Return, for each list of keys, what its last update of two passes asks of the driver."""
    found = []
    for keys in variants:
        context = build_context(load_recipe(recipe, keys), world)
        batch = context.loader.batch(1)
        batch = replace(batch, micro_batches=[batch.micro_batches[0][:1]] * 2)
        with closing(context.train_module(None)) as module:
            for _ in range(WATCHED_UPDATES + 1 if module.graphs else 2):
                before = library.counters()
                TrainStep(module, batch).run()
            found.append(dict(library.counters() - before))
    return found


@pytest.mark.skipif(not is_on_the_mock(), reason="only the mock counts calls")
def test_no_wait_and_no_launch_under_graphs_is_spent_on_each_layer(words, tmp_path):
    recipe, *keys = words("flow", f"run.dir={tmp_path}", "train.precision=bf16", "train.compile=false")
    ways = [["train.deepspeed=zero0"], ["train.deepspeed=zero2-offload"], [], ["train.cuda_graphs=true"]]
    variants = [[*keys, *way, f"model.layers={layers}"] for way in ways for layers in (1, 2)]
    found = on_ranks(1, costs_of_updates, recipe, variants, gpu=True)
    for shallow, deep in zip(found[::2], found[1::2], strict=True):
        assert shallow["waits"] == deep["waits"], json.dumps(found)
    *_, plain, shallow, deep = found
    # The stacks of the text, the aligner and the backbone, and two of the rhythm: forward and backward, in two passes.
    assert deep["replays"] == 5 * 2 * 2 and "captures" not in deep
    assert deep["products"] == shallow["products"] and deep["launches"] == shallow["launches"] < plain["launches"] / 2
