"""The monitor in real runs, on a corpus of tones."""

import random

import pytest

from tests.harness.ranks import TINY_FLOW, TOY, train_all
from tests.support.runs import read_probes
from tests.support.tones import write_tone_corpus
from tts_ds.data.prepare import PrepareOptions, prepare

ON = ["monitor.enabled=true", "monitor.samples=0", "monitor.clips=24"]


def probes(outcome):
    return list(read_probes(outcome.folder.monitor))


def tones(folder, shuffle, clips=200, held_out=24):
    listing = write_tone_corpus(folder / "corpus", clips=clips, seed=shuffle) / "metadata.csv"
    _, *rows = (line.split("|") for line in listing.read_text().splitlines())
    texts = random.Random(0).sample([row[1] for row in rows], len(rows)) if shuffle else [row[1] for row in rows]
    listing.write_text(
        "\n".join(["audio_file|text", *(f"{row[0]}|{text}" for row, text in zip(rows, texts, strict=True))])
    )
    prepare(listing, folder / "shards", PrepareOptions(held_out=held_out, workers=1))
    return folder / "shards"


@pytest.fixture(scope="module")
def layouts(tone_shards, tmp_path_factory):
    """On three ranks, with two validation clips."""
    flow = [TINY_FLOW, f"data.path={tone_shards}", "model.alignment=filler", "train.updates=4"]
    folder = tmp_path_factory.mktemp("watch")
    runs = {f"zero{stage}": [*flow, *ON, f"train.deepspeed=zero{stage}"] for stage in range(4)}
    runs["stopped"] = [*runs["zero3"], "train.stop_at=2"]
    runs["resumed"] = [*runs["zero3"], f"run.dir={folder}/stopped"]
    runs["toy"] = [TOY, f"data.path={tone_shards}", *ON, "model.silent_at_first=true", "train.stop_at=2"]
    runs["broken"] = [*flow, *ON, "model.family=tests.support.faults:BrokenProbe"]
    return train_all(3, runs, folder)


@pytest.mark.parametrize("stage", range(4))
def test_every_stage_reads_the_same_with_fewer_clips_than_ranks(layouts, stage):
    (found,), (wanted,) = probes(layouts[f"zero{stage}"]), probes(layouts["zero0"])
    assert (found.update, found.verdict.state, found.reading.gap.clips) == (4, "too_early", 2)
    assert found.reading.gap.value == pytest.approx(wanted.reading.gap.value, abs=1e-6)
    assert found.reading.embedding.gradient == pytest.approx(wanted.reading.embedding.gradient, rel=1e-3)
    assert found.reading.embedding.gradient > 0
    assert found.reading.leak == 0


def test_the_monitors_aligner_survives_a_resume(layouts):
    assert [probe.update for probe in probes(layouts["resumed"])] == [2, 4]
    assert probes(layouts["resumed"])[-1].reading == probes(layouts["zero3"])[-1].reading


def test_a_phase_without_text_is_too_early(layouts):
    assert probes(layouts["toy"])[-1].verdict.summary == "Phase alone does not use text."


def test_a_probe_that_fails_on_some_ranks_costs_no_training(layouts):
    assert len(layouts["broken"].metrics) == 4
    assert "A probe of the text failed on rank 0" in layouts["broken"].log
    assert layouts["broken"].folder.saved()


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    good, bad = tones(folder / "good", False), tones(folder / "bad", True, clips=60, held_out=3)
    run = [
        TINY_FLOW,
        "train.updates=400",
        "optimizer.learning_rate=1e-2",
        "train.held_out_every=0",
        "model.prior_updates=50",
    ]
    short = [*run, *ON, f"data.path={good}", "monitor.patience=60", "train.stop_at=60"]
    runs = {
        "healthy": [*run, *ON, f"data.path={good}", "train.stop_at=150", "model.dropout=0.1", "monitor.samples=1"],
        "unwatched": [*run, f"data.path={good}", "train.stop_at=60", "model.dropout=0.1"],
        "shuffled": [*run, *ON, f"data.path={bad}", "monitor.on_failure=stop", "data.batch_seconds=2"],
        "target_leak": [*short, "model.family=tests.support.faults:Leaky", "train.stop_at=50"],
        "resumed leak": [*short, "model.family=tests.support.faults:Leaky", f"run.dir={folder}/target_leak"],
        "text_not_connected": [*short, "model.family=tests.support.faults:NotConnected"],
        "durations_not_learned": [*short, "model.family=tests.support.faults:UntrainedDurations", "train.stop_at=200"],
        "text_always_dropped": [*short, "model.drop_text=1", "model.alignment=filler"],
    }
    return train_all(1, runs, folder)


def test_true_transcripts_are_learning(verdicts):
    states = [probe.verdict.state for probe in probes(verdicts["healthy"])]
    assert states[-1] == "learning"
    assert "not_learning" not in states


def test_probes_never_change_the_run(verdicts):
    watched, unwatched = ([line["loss"] for line in verdicts[name].metrics[:60]] for name in ("healthy", "unwatched"))
    assert watched == unwatched


def test_a_few_shuffled_transcripts_save_and_stop_with_status_3(verdicts):
    outcome = verdicts["shuffled"]
    last = probes(outcome)[-1]
    assert (outcome.status, last.verdict.cause) == (3, "transcripts_mismatch")
    assert outcome.folder.saved()[-1] == outcome.folder.checkpoint(last.update)
    # The clips that the aligner is judged on stay unseen through all its epochs.
    assert (last.reading.aligner.gap.clips, last.reading.aligner.gap.at_least < 0) == (3 + 19, True)
    assert "What to do: Listen to a few clips" in outcome.log


@pytest.mark.parametrize("cause", ["target_leak", "text_not_connected", "text_always_dropped", "durations_not_learned"])
def test_a_broken_model_is_told_its_fault_and_trains_on(verdicts, cause):
    """The leak's two strikes fall on either side of a resume."""
    assert probes(verdicts[cause])[-1].verdict.cause == cause
    assert len(verdicts[cause].metrics) == (200 if cause.startswith("durations") else 60)
