"""A start evaluates with the models that it can load, says so in run.json, and passes none of that on."""

import dataclasses
import json
from types import SimpleNamespace

import pytest
import torch

from tests.evaluation.models import write_wavlm
from tts_ds.distributed.world import World
from tts_ds.evaluation.trend import Trend
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.train.start.build import build_context
from tts_ds.train.start.evaluation import plan_evaluation
from tts_ds.train.start.folder import write_description
from tts_ds.train.start.kind import Start

RECOGNISER = "openai/whisper-large-v3"


@pytest.fixture
def started(tone_shards, tmp_path, monkeypatch):
    """Start flow-small where its recogniser is an empty folder, and so cannot be loaded."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / RECOGNISER).mkdir(parents=True)
    common = [f"data.path={tone_shards}", "run.dir=run", "data.batch_seconds=8", "vocoder.name=griffin-lim"]
    world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    return lambda *keys: build_context(load_run_recipe("flow-small", [*common, *keys]), world, evaluates=True)


@pytest.fixture
def evaluated(started, tmp_path):
    return started("eval.every=2", f"eval.speaker_model={write_wavlm(tmp_path / 'voices')}", "eval.mos_model=none")


def plan_after(context, protocol):
    """Plan the evaluation of a resume whose best checkpoint was chosen by this protocol."""
    context.run.checkpoint(2).mkdir(parents=True)
    state = dataclasses.asdict(Trend(protocol.metric, protocol.digest, 2, 0.1))
    start = Start("resume", context.run, SimpleNamespace(update=2, callback_state=lambda name: state))
    return plan_evaluation(context.recipe, start, context.setup, context.data.sampler.sources, context.world)


def described_and_resumed(context, *keys):
    """Write run.json, and return its recipe with the one that the next start reads."""
    context.run.checkpoint(1).mkdir(parents=True)
    write_description(context.start, context.recipe, context.resolved.in_effect)
    shown = json.loads(context.run.description.read_text())["recipe"]
    return shown, load_run_recipe("flow-small", ["run.dir=run", *keys])


def test_a_resume_that_cannot_load_its_recogniser_keeps_the_best(evaluated, capsys):
    without = evaluated.resolved.evaluation.protocol
    by_words = dataclasses.replace(without, models=dataclasses.replace(without.models, asr=RECOGNISER))
    plan = plan_after(evaluated, by_words)
    assert (plan.trend.figure, plan.trend.best_update) == ("wer", 2)
    assert plan.keys_in_effect(evaluated.recipe) == {"eval.every": 0}
    assert f"was chosen with {RECOGNISER}, which cannot be loaded" in capsys.readouterr().err


def test_a_run_that_began_without_its_recogniser_does_not_try_it_again(evaluated, capsys):
    first = evaluated.resolved.evaluation.protocol
    capsys.readouterr()
    assert plan_after(evaluated, first).protocol == first
    assert first.metric == "mcd"
    assert RECOGNISER not in capsys.readouterr().err


def test_run_json_leaves_out_a_missing_recogniser_and_the_next_start_asks_for_it_again(evaluated):
    shown, resumed = described_and_resumed(evaluated)
    assert (shown["eval"]["every"], shown["eval"]["asr"], shown["eval"]["best_by"]) == (2, None, "mcd")
    assert shown["train"]["precision"] == evaluated.precision != "auto"
    assert (resumed.eval.asr, resumed.eval.best_by, resumed.train.precision) == (RECOGNISER, None, "auto")
    assert resumed == evaluated.recipe


def test_a_run_too_short_for_its_default_evaluation_gets_it_once_it_is_extended(started):
    shown, extended = described_and_resumed(started("train.updates=5"), "train.updates=1000000")
    assert shown["eval"]["every"] == 0
    assert extended.eval.every > 5
