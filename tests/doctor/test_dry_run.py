"""The trial update, on the real engine. Each starts a process of its own."""

import json

import pytest

from tests.harness.ranks import ROOT, TINY_FLOW, command
from tts_ds.cli import main
from tts_ds.data.format.index import Index
from tts_ds.runs.jsonl import read_lines

pytestmark = pytest.mark.slow


@pytest.fixture
def faulty(examined, monkeypatch):
    def run(fault, *keys):
        monkeypatch.setenv("DOCTOR_FAULT", fault)
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        return examined("model.family=tests.doctor.families:Faulty", *keys, trial=True)

    return run


def test_the_figures_are_those_of_the_run_whose_folder_is_left_as_it_was(shards, tmp_path, capfd):
    run = tmp_path / "run"
    keys = [TINY_FLOW, f"data.path={shards}", f"run.dir={run}", "--nproc", "2"]
    trained = command("tts-ds", "train", *keys, "train.stop_at=5")
    assert trained.returncode == 0, trained.stderr
    before = {path: path.stat().st_mtime_ns for path in (run, *run.rglob("*"))}
    assert main(["doctor", *keys, "--json"]) == 0
    assert {path: path.stat().st_mtime_ns for path in (run, *run.rglob("*"))} == before
    found = json.loads(capfd.readouterr().out)
    assert "resumed after update 5" in found["checks"]["recipe"]
    assert found["checks"]["backend"].endswith("tried on 2 ranks")
    peak = max(line["peak_memory_gigabytes"] for line in read_lines(run / "metrics.jsonl"))
    assert found["as_given"]["memory_gigabytes"] == {"value": pytest.approx(peak, rel=0.25), "basis": "measured"}
    assert found["as_given"]["update_seconds"]["basis"] == "measured"
    saved = sum(path.stat().st_size for path in run.glob("checkpoints/update-*/*.safetensors"))
    # In so small a model, the tensors' names weigh too.
    assert 0.75 * saved < found["checkpoint_gigabytes"]["value"] * 1e9 <= saved


def test_a_kill_is_survived_and_the_advice_shrinks(faulty, shards):
    (shards / "shard-000001.tar").unlink()
    findings = faulty("kill")
    missing, killed = findings.problems
    assert (missing.check, killed.check) == ("shards", "update")
    assert "ran out of memory while updating on the longest batch" in killed.message
    assert findings.as_given.memory_gigabytes.basis == "estimated"
    assert findings.advised.micro_batches >= 2 * findings.as_given.micro_batches
    assert findings.disk_gigabytes


def test_a_failed_allocation_a_damaged_clip_and_a_refused_evaluation_are_all_told(faulty, shards, tmp_path):
    index = Index(shards)
    row = (index["milliseconds"] * ~index["held_out"]).argsort()[-2:-1]
    with (shards / index.summary.shards[index.shard_numbers(row)[0]].name).open("r+b") as tar:
        tar.seek(int(index["offset"][row[0]]) + 2000)
        tar.write(b"scratch")
    (tmp_path / "empty").mkdir()
    findings = faulty("allocate", "eval.every=5", f"vocoder.name={tmp_path}/empty")
    assert [problem.check for problem in findings.problems] == ["recipe", "shards", "update"]
    assert "an allocation failed" in findings.problems[-1].message


def test_a_crash_is_told_with_its_last_words(faulty):
    [problem] = faulty("crash").problems
    assert "status 7" in problem.message
    assert problem.message.endswith("last words")
