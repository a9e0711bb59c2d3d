"""Runs whose data is damaged, away, changed, or in phonemes."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.harness.ranks import TINY_FLOW, TOY, environment, train_all
from tests.support.servers import S3Server, wait_until
from tests.support.tones import write_tone_corpus
from tts_ds.contract import SpeakOptions
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.errors import UserError
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines
from tts_ds.train.start.data_state import DataState
from tts_ds.train.start.kind import Start


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    damaged = shutil.copytree(tone_shards, folder / "damaged-shards")
    os.truncate(damaged / "shard-000001.tar", 30_000)
    # The same 48 clips and more, with none held out.
    prepare(write_tone_corpus(folder / "corpus", 70), folder / "grown", PrepareOptions(held_out=0, workers=1))
    flow = [TINY_FLOW, f"data.path={tone_shards}", "train.deepspeed=zero3", "train.micro_batch_seconds=1.2"]
    changed = [*flow, f"run.dir={folder}/before", f"data.path={folder}/grown", "data.batch_seconds=4"]
    straight = [*changed, f"run.dir={folder}/twin", "run.allow_data_change=true"]
    return train_all(
        2,
        {
            "whole": flow,
            "damaged": [*flow, f"data.path={damaged}", "train.updates=6"],
            "ruined": [*flow, f"data.path={damaged}", "data.max_damaged_share=0.005"],
            "before": [*flow, "train.stop_at=4"],
            "refused": changed,
            "changed": [*changed, "run.allow_data_change=true", "train.stop_at=7"],
            "resumed": changed,
            "twin": [*flow, "train.stop_at=4"],
            "straight": straight,
            "phonemes": [*flow, "text.phonemes=en-us", "train.updates=2", "monitor.enabled=true"],
            "no voice": [*flow, "text.phonemes=qqq"],
        },
        folder,
    )


def column(outcome, key):
    return [line.get(key) for line in outcome.metrics]


def test_a_truncated_shard_is_named_and_counted_while_the_ranks_stay_in_step(runs):
    outcome = runs["damaged"]
    listed = list(read_lines(outcome.folder.damaged))
    assert len(outcome.metrics) == 6
    assert 10 < len(listed) == sum(filter(None, column(outcome, "damaged_clips")))
    assert outcome.log.count("shard-000001.tar is damaged: the shard is cut short. Training goes on") == 1
    assert not any(column(outcome, "skipped"))


def test_too_much_damage_saves_and_stops(runs):
    outcome = runs["ruined"]
    assert "more than data.max_damaged_share (0.005) allows" in outcome.error
    assert Checkpoint.find(outcome.folder.path).update == outcome.logged[-1]["update"] < 10


def test_changed_data_needs_the_key_once_and_is_recorded(runs):
    assert "add run.allow_data_change=true" in runs["refused"].error
    recorded = column(runs["resumed"], "data_change")
    assert [bool(change) for change in recorded] == [False] * 4 + [True] + [False] * 5
    assert recorded[4][0] == "data.batch_seconds was 6.0 and is now 4.0"
    assert column(runs["resumed"], "loss") == column(runs["straight"], "loss")


def test_changed_data_keeps_the_optimizer_the_schedule_and_the_held_out_set(runs):
    outcome, last = runs["resumed"], Checkpoint.find(runs["resumed"].folder.path)
    assert last.state["optimizers"]["generator"]["steps"] == 10
    assert column(outcome, "learning_rate") == column(runs["whole"], "learning_rate")
    assert outcome.metrics[-1]["held_out_loss"] > 0
    kept, original = (ValidationSet.open(each.folder.held_out) for each in (outcome, runs["whole"]))
    assert kept.spans([0, 1]) == original.spans([0, 1])
    plan = DataState.open(last.recipe, Start("resume", outcome.folder, last)).sampler
    rows = {row for update in range(5, 60) for row in plan.update(update).rows}
    trained_on = set(plan.sources[0].index["audio_hash"][sorted(rows)])
    assert len(trained_on) == 68
    assert not trained_on & set(kept.kept_out.audio_hashes)


def test_synthesis_uses_the_phonemes_of_training(runs):
    assert "lacks these symbols" not in runs["phonemes"].log
    synthesizer = Synthesizer.load(runs["phonemes"].folder.path, "cpu")
    assert synthesizer.tokenizer.decode(synthesizer.tokenizer.encode("2 Zoos")) == "tˈuː zˈuːz"
    (two,), (digit,) = (synthesizer.waveforms([[text]], None, "", 0, SpeakOptions()) for text in ("two", "2"))
    assert two.tobytes() == digit.tobytes()
    with pytest.raises(UserError, match="The language is de"):
        synthesizer.speak(["2"], language="de")
    # Its corpus has the letters a to h alone.
    with pytest.raises(UserError, match=r"never saw and cannot say: 'u' \(1\)"):
        synthesizer.speak(["2"])
    assert "no voice for the language 'qqq'" in runs["no voice"].error


@pytest.mark.slow
def test_a_run_from_s3_rides_out_an_outage_or_stops_with_nothing_lost(tone_shards, tmp_path):
    keys = [TOY, "train.updates=150", "data.workers=2", "train.held_out_every=50", f"data.cache_dir={tmp_path}/cache"]
    from_disk = train_all(2, {"disk": [*keys, f"data.path={tone_shards}"]}, tmp_path)["disk"]
    server, run = S3Server(tone_shards), RunFolder(tmp_path / "s3")

    def train_until(update, *more):
        words = [
            sys.executable,
            "-m",
            "tts_ds",
            "train",
            *keys,
            f"data.path={server.url}",
            f"run.dir={run.path}",
            *more,
        ]
        job = subprocess.Popen(
            [*words, "--nproc", "2"],
            env=environment(**server.variables),
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        jobs.append(job)
        wait_until(lambda: job.poll() is not None or len(list(read_lines(run.metrics))) >= update)
        server.stop()
        return job

    jobs = []
    server.start()
    try:
        hasty = train_until(20, "data.retry_seconds=2")
        log = hasty.communicate(timeout=120)[1]
        stopped_at = len(list(read_lines(run.metrics)))
        assert (hasty.returncode, Checkpoint.find(run.path).update) == (1, stopped_at), log
        assert f"stopped after update {stopped_at}, with nothing lost" in log

        server.start()
        patient = train_until(stopped_at + 20, "data.retry_seconds=300")
        time.sleep(10)
        assert len(list(read_lines(run.metrics))) < 150
        server.start()
        log = patient.communicate(timeout=300)[1]
    finally:
        server.stop()
        for job in jobs:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    assert patient.returncode == 0, log
    assert "Trying again" in log
    assert [line["loss"] for line in read_lines(run.metrics)] == column(from_disk, "loss")
    assert not run.damaged.exists()
