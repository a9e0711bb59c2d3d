"""Evaluation in real runs on two ranks, with a family whose speech gets better and then worse."""

import json

import numpy as np
import pytest

from tests.harness.ranks import TINY_FLOW, TOY, train_all
from tests.support.tones import write_tone_corpus
from tts_ds.cli import main
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.report.page import write_report
from tts_ds.report.status import describe, read_status
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.jsonl import read_lines
from tts_ds.train.start.data_state import DataState
from tts_ds.train.start.kind import Start

WITHOUT_MODELS = ["eval.speaker_model=none", "eval.mos_model=none", "eval.prompts=false"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluating")
    prepare(write_tone_corpus(folder / "corpus", 24), folder / "shards", PrepareOptions(held_out=10, workers=1))
    family = ["model.family=tests.evaluation.scripted:Scripted", "model.stretches=2,1.1,1.6,1.7,1.8,1.9"]
    plain = [TOY, f"data.path={folder / 'shards'}", *family, "train.deepspeed=zero0", "checkpoint.keep=2"]
    evaluated = [*plain, "eval.every=1", "eval.best_by=duration_error", *WITHOUT_MODELS]
    resumed = [*evaluated, "checkpoint.every=1", f"run.dir={folder / 'resumed'}"]
    early = [*evaluated, "eval.patience=1", f"run.dir={folder / 'early'}"]
    other = write_tone_corpus(folder / "other", 16, seed=1)
    prepare(other, folder / "other shards", PrepareOptions(held_out=4, workers=1))
    one = [*(key for key in evaluated if not str(key).startswith("data.path")), f"run.dir={folder / 'added'}"]
    one += [f"data.sources.m.path={folder / 'shards'}", "train.held_out_every=1"]
    two = [*one, f"data.sources.a.path={folder / 'other shards'}", "run.allow_data_change=true"]
    changed = [*evaluated, "checkpoint.every=1", f"run.dir={folder / 'changed'}"]
    jobs = {
        "one source": [*one, "train.stop_at=3"],
        "two sources": [*two, "train.stop_at=5"],
        "two sources again": two,
        "ten clips": [*changed, "train.stop_at=2"],
        "nine clips": [*changed, "eval.clips=9", "train.stop_at=4"],
        "nine clips again": [*changed, "eval.clips=9"],
        "whole": evaluated,
        "first half": [*resumed, "train.stop_at=3"],
        "second half": resumed,
        "early": early,
        "early again": early,
        "failing": [*evaluated, "model.stretches=0,-1,0,0,0,1", "cluster.stall_seconds=6"],
        "bad model": [*evaluated, "eval.asr=./nowhere"],
        "no recogniser": [*evaluated, "eval.best_by=cer"],
        "no schedule": [*plain, "eval.patience=2"],
        "foreign": plain,
        "by loss": [
            TINY_FLOW,
            plain[1],
            "train.updates=6",
            "eval.every=3",
            "eval.best_by=loss",
            *WITHOUT_MODELS,
            "model.prior_updates=0",
        ],
    }
    (folder / "foreign").mkdir()
    (folder / "foreign/eval.jsonl").write_text("someone else's")
    return train_all(2, jobs, folder)


def updates_saved(run):
    return [run.update_of(path) for path in run.saved()]


def test_the_best_is_saved_off_schedule_and_the_decline_is_flagged(runs):
    whole = runs["whole"]
    assert [line["eval/getting_worse"] for line in whole.metrics] == [0, 0, 0, 1, 1, 1]
    assert [line["eval/best_update"] for line in whole.metrics] == [1, 2, 2, 2, 2, 2]
    last = whole.metrics[-1]
    assert last["eval/floor/duration_error"] < last["eval/duration_error_low"] < last["eval/duration_error"]
    assert "getting worse, by more than noise, since update 4" in whole.log
    assert updates_saved(whole.folder) == [2, 3, 6]
    assert Checkpoint.find(whole.folder.best).update == 2
    assert not whole.folder.best.readlink().is_absolute()


def test_a_best_that_another_yardstick_displaces_is_kept_for_good(runs):
    folder = runs["nine clips again"].folder
    assert folder.best.resolve() == folder.checkpoint(3)
    assert updates_saved(folder) == [2, 3, 5, 6]


def test_an_added_source_is_validated_and_moves_no_earlier_figure(runs):
    lines, alone = runs["two sources again"].metrics, runs["whole"].metrics
    for line, before in zip(lines[3:], alone[3:], strict=True):
        assert line["held_out_loss"] == line["held_out_loss/source/m"] != line["held_out_loss/source/a"]
        assert line["eval/duration_error"] == line["eval/duration_error/source/m"]
        assert line["eval/duration_error/source/a"] > 0
        assert line["eval/best_update"] == before["eval/best_update"]
    stored = ValidationSet.open(runs["two sources again"].folder.held_out)
    assert stored.corpora == ["m"] * 10 + ["a"] * 4
    assert stored.indexes_in_source().tolist() == [*range(10), *range(4)]


def test_the_losses_and_shares_of_the_sources_add_up_over_the_ranks(runs):
    outcome = runs["two sources again"]
    last = Checkpoint.find(outcome.folder.path)
    sampler, seconds = DataState.open(last.recipe, Start("resume", outcome.folder, last)).sampler, np.zeros(2)
    for line in outcome.metrics[3:]:
        clips = sampler.update(line["update"])
        own = np.bincount(clips.sources, clips.milliseconds, 2)
        losses = [line.get(f"train_loss/source/{name}", 0) for name in "am"]
        assert own @ losses / own.sum() == pytest.approx(line["loss"], rel=1e-3)
        seconds += own
    share = read_status(outcome.folder).shares["source/a"]
    assert (share.asked, share.trained) == pytest.approx((sampler.sources[0].share, seconds[0] / seconds.sum()), 1e-3)


def test_the_loss_can_choose_the_best(runs):
    last = runs["by loss"].metrics[-1]
    # Clips are weighed by their frames in one, and each term by its own unit in the other.
    assert last["eval/loss"] == pytest.approx(last["held_out_loss"], rel=0.03)
    assert last["eval/loss"] < runs["by loss"].metrics[2]["eval/loss"]
    assert last["eval/best_update"] == 6


def test_run_json_shows_what_the_evaluation_used_and_checkpoints_hold_what_was_asked(runs):
    folder = runs["by loss"].folder
    shown, saved = json.loads(folder.description.read_text())["recipe"], Checkpoint.find(folder.path).recipe
    assert (shown["vocoder"]["name"], shown["eval"]["precision"]) == ("griffin-lim", "fp32")
    assert (saved.vocoder.name, saved.eval.precision) == (None, "auto")


def test_a_resume_remembers_the_best_and_never_prunes_it(runs):
    resumed = runs["second half"].folder
    assert list(read_lines(resumed.evaluations)) == list(read_lines(runs["whole"].folder.evaluations))
    assert updates_saved(resumed) == [2, 5, 6]
    assert resumed.best.resolve() == resumed.checkpoint(2)


def test_an_early_stop_is_saved_and_stays_stopped(runs):
    for outcome in (runs["early"], runs["early again"]):
        assert (len(outcome.metrics), outcome.status) == (3, 0)
        assert "stopped early" in outcome.log
    assert updates_saved(outcome.folder) == [2, 3]
    status = read_status(outcome.folder)
    assert (status.seconds_left, status.getting_worse) == (0, False)
    assert "stopped early" in describe(status)


def test_an_evaluation_that_fails_or_hangs_on_one_rank_costs_only_itself(runs):
    failing = runs["failing"]
    assert [line["loss"] for line in failing.metrics] == [line["loss"] for line in runs["whole"].metrics]
    assert [line["update"] for line in read_lines(failing.folder.evaluations)] == [6]
    assert failing.log.count("failed on rank 1, and training goes on without it. RuntimeError: out of memory") == 4
    assert "took over 3 s" in failing.log


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bad model", "eval.asr is './nowhere'"),
        ("no recogniser", "Set eval.asr"),
        ("no schedule", "eval.every is not"),
        ("foreign", "eval.jsonl is not from a tts_ds run"),
    ],
)
def test_mistakes_are_refused_before_the_first_update(runs, name, message):
    assert runs[name].status == 2
    assert message in runs[name].error
    assert not runs[name].folder.description.exists()


def test_status_and_the_report_show_it(runs, capsys):
    run = runs["whole"].folder
    assert main(["status", str(run.path), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["getting_worse"], shown["best_checkpoint"]) == (True, str(run.checkpoint(2)))
    assert shown["evaluation"]["figures"]["mcd"]["clips"] == 10
    for text in (describe(read_status(run)), page := write_report(run).read_text()):
        assert "since update 4" in text
        assert "checkpoints/update-00000002" in text
    assert "Mel-cepstral distance" in page
    assert shown["evaluation"]["worst"][0]["source"] in page
