"""Files that commit 3ecf51c wrote: scored and encoded shards, two runs with their bundles, and a folder of segments.

`branch` is a branch of a `flow` run on Muon, and `lm` a run on the shards' codes. Both stopped half-way.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.harness.ranks import train_all
from tts_ds import Synthesizer
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.runs.stored_keys import load_run_recipe

WRITTEN = Path(__file__).with_name("format-2")
# The losses that the same commit went on to, and how it spoke.
EXPECTED = json.loads((WRITTEN / "expected.json").read_text())
# The folder that the segments name as their recording's.
FIRST_HOME = "/srv/speech"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(WRITTEN, tmp_path / "copy", symlinks=True))


def printed(capsys, *argv):
    assert main([*argv, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("model", ["branch", "branch-bundle", "lm", "lm-bundle"])
def test_it_speaks_as_it_did(model):
    expected = EXPECTED[model.removesuffix("-bundle")]
    (samples,) = Synthesizer.load(model, precision="fp32").speak([expected["text"]])
    assert len(samples) == expected["samples"]
    assert np.sqrt(np.mean(samples**2)) == pytest.approx(expected["rms"], rel=0.01)


def test_the_shards_open_with_their_scores(capsys):
    found = printed(capsys, "inspect", "shards", "--verify")
    assert (found["clips"], found["held_out"]) == (13, 2)
    assert set(found["scores"]) >= {"quality", "mos", "bandwidth", "clipping", "speaking_rate"}
    assert found["scores"]["mos"]["percentiles"]["50"] == pytest.approx(1.787)


def test_the_runs_give_their_status_and_report(capsys):
    assert printed(capsys, "status", "branch")["update"] == 4
    assert printed(capsys, "status", "lm")["update"] == 2
    assert main(["report", "branch"]) == 0


def test_the_segments_are_prepared(capsys):
    listing = Path("segments/segments.jsonl")
    listing.write_text(listing.read_text().replace(FIRST_HOME, str(Path.cwd())))
    assert main(["prepare", "segments", "cut", "--held-out", "0", "--workers", "1"]) == 0
    capsys.readouterr()
    assert printed(capsys, "inspect", "cut", "--verify")["clips"] == 2


@pytest.mark.slow
def test_the_runs_go_on_as_they_would_have():
    outcomes = train_all(1, {"branch": ["flow-tiny"], "lm": ["tiny-lm.yaml"]}, Path.cwd())
    for name, outcome in outcomes.items():
        assert [line["loss"] for line in outcome.metrics] == pytest.approx(EXPECTED[name]["losses"], rel=1e-4)
        assert outcome.metrics[-1]["held_out_loss"] == pytest.approx(EXPECTED[name]["held_out_loss"], rel=1e-4)


@pytest.mark.parametrize("name", ["flow-small", "flow-base"])
def test_a_run_keeps_its_backbone_and_its_rate_though_its_shipped_recipe_has_others_now(name):
    path = Path("branch/run.json")
    described = json.loads(path.read_text())
    described["given"] = {"shipped_name": name, "written": {}}
    path.write_text(json.dumps(described))
    assert load_recipe(name).model["backbone"] == "multirate"
    resumed = load_run_recipe(name, ["run.dir=branch"])
    assert resumed.model["backbone"] == "dit"
    assert resumed.optimizer.learning_rate == described["recipe"]["optimizer"]["learning_rate"]
