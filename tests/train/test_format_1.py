"""Shards, a run that stopped half-way, its bundle and its audit, all written by commit 69e2d6e."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.harness.ranks import command
from tts_ds import Synthesizer
from tts_ds.cli import main
from tts_ds.runs.jsonl import read_lines

WRITTEN = Path(__file__).with_name("format-1") / "flow"
# What that commit went on to, and how it spoke.
EXPECTED = json.loads((WRITTEN / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(WRITTEN, tmp_path / "copy", symlinks=True))


@pytest.mark.parametrize("model", ["run", "run/best", "bundle"])
def test_it_speaks_as_it_did(model):
    (samples,) = Synthesizer.load(model, precision="fp32").speak(["abcdef"])
    assert len(samples) == EXPECTED["samples"]
    assert np.sqrt(np.mean(samples**2)) == pytest.approx(EXPECTED["rms"], rel=0.01)


def test_its_shards_status_and_audit_open(capsys):
    (audit,) = Path("run/audit").iterdir()
    ranked = [json.loads(line) for line in (audit / "ranked.jsonl").read_text().splitlines()]
    found = []
    for argv in (["inspect", "shards", "--verify"], ["status", "run"], ["audit", "run"]):
        assert main([*argv, "--json"]) == 0
        found.append(json.loads(capsys.readouterr().out))
    assert (found[0]["clips"], found[1]["update"], found[1]["evaluation"]["best_update"]) == (10, 2, 2)
    assert [clip["score"] for clip in found[2]["clips"]] == [row[0] for row in ranked]
    assert list(Path("run/audit").iterdir()) == [audit]
    assert main(["report", "run"]) == 0


@pytest.mark.slow
def test_the_run_goes_on_as_it_would_have():
    done = command("tts-ds", "train", "flow-tiny", "run.dir=run")
    assert done.returncode == 0 and "settings of the evaluation" not in done.stderr, done.stderr
    lines = list(read_lines(Path("run/metrics.jsonl")))
    assert [line["loss"] for line in lines] == pytest.approx(EXPECTED["losses"], rel=1e-4)
    assert lines[-1]["held_out_loss"] == pytest.approx(EXPECTED["held_out_loss"], rel=1e-4)
    assert lines[-1]["eval/best_update"] == 2
