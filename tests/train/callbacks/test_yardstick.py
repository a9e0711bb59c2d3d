"""A resume measures with what the run had, whichever of its default models can be loaded."""

import dataclasses
import json

import pytest
import torch

from tests.evaluation.models import write_wavlm
from tts_ds.config.load import load_recipe
from tts_ds.distributed.signals import StopRequest
from tts_ds.distributed.world import World
from tts_ds.evaluation.trend import Trend
from tts_ds.train.start.build import build_context

RECOGNISER = "openai/whisper-large-v3"


@pytest.fixture
def started(tone_shards, tmp_path, monkeypatch):
    """Start flow-small's evaluation where its recogniser is an empty folder, and so cannot be loaded."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / RECOGNISER).mkdir(parents=True)
    keys = [f"data.path={tone_shards}", "run.dir=run", "data.batch_seconds=8", "vocoder.name=griffin-lim"]
    keys += ["eval.every=2", f"eval.speaker_model={write_wavlm(tmp_path / 'voices')}", "eval.mos_model=none"]
    world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    context = build_context(load_recipe("flow-small", keys), world)
    context.run.checkpoint(2).mkdir(parents=True)
    return lambda: context.evaluator(StopRequest())


def state_with_best_by(yardstick):
    return json.loads(json.dumps(dataclasses.asdict(Trend(yardstick.metric, yardstick.digest, 2, 0.1))))


def test_a_resume_that_cannot_load_its_recogniser_keeps_the_best(started, capsys):
    evaluator = started()
    state = state_with_best_by(evaluator._yardstick)
    evaluator.load_state_dict(state)
    evaluator.load_models()
    assert evaluator._evaluate(module=None, update=4) is None
    assert evaluator.state_dict() == state | {"figure": "wer", "displaced": []}
    assert f"was chosen with {RECOGNISER}, which cannot be loaded" in capsys.readouterr().err


def test_a_run_that_began_without_its_recogniser_does_not_take_it_up_unasked(started):
    first, second = started(), started()
    first.load_models()
    assert (first._yardstick.metric, second._yardstick.metric) == ("mcd", "wer")
    second.load_state_dict(state_with_best_by(first._yardstick))
    assert second._yardstick == first._yardstick
