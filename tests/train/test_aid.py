"""The aid of filler models in real runs. test_families.py holds it to a plain loop."""

import pytest

from tests.harness.ranks import TINY_FLOW, train_all
from tests.support.runs import read_probes
from tts_ds.inference.loading import open_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aid")
    filler = [TINY_FLOW, f"data.path={tone_shards}", "model.alignment=filler", "train.deepspeed=zero3"]

    def again(name, *keys):
        return [TINY_FLOW, f"run.dir={folder / name}", *keys]

    jobs = {
        "aided": [*filler, "model.aid_updates=8"],
        "unaided": [*filler, "model.aid_updates=0"],
        "stuck": [*filler, "model.aid_updates=0", "train.stop_at=2"],
        "resumed as it was": again("stuck", "train.stop_at=4"),
        "helped": again("stuck", "model.aid_updates=4", "train.stop_at=6", "monitor.enabled=true"),
        "still helped": again("stuck", "train.stop_at=8"),
        "alone again": again("stuck", "model.aid_updates=0"),
        "given state": [*filler, "model.aid_after=3"],
        "tuned": [
            TINY_FLOW,
            f"data.path={tone_shards}",
            f"finetune.source={folder / 'aided'}",
            "model.alignment=filler",
        ],
    }
    return train_all(2, jobs, folder)


def column(outcome, key):
    return [line.get(key) for line in outcome.metrics]


def test_the_network_starts_as_it_would_without_and_the_aid_fades_out(runs):
    aided = runs["aided"].metrics
    assert aided[0]["loss/flow"] == runs["unaided"].metrics[0]["loss/flow"]
    assert [line["loss"] for line in aided[7:]] == [line["loss/flow"] for line in aided[7:]]
    aided = aided[:7]
    added = [line["loss"] - line["loss/flow"] - line["loss/alignment"] - line["loss/duration"] for line in aided]
    whole = [line["loss/aid_attention"] + line["loss/aid_token"] for line in aided]
    strengths = [each / total / (added[0] / whole[0]) for each, total in zip(added, whole, strict=True)]
    assert strengths == pytest.approx([1, 1, 1, 1, 0.75, 0.5, 0.25], abs=1e-3)


def test_a_resume_turns_it_on_and_off_only_when_asked_and_keeps_the_weights(runs):
    stuck = runs["alone again"]
    assert [each is not None for each in column(stuck, "loss/aid_token")] == [False] * 4 + [True] * 3 + [False] * 3
    assert column(stuck, "loss/flow")[:5] == column(runs["unaided"], "loss/flow")[:5]
    assert open_model(stuck.folder.checkpoint(8)).recipe.model["aid_after"] == 4
    reading = next(read_probes(stuck.folder.monitor)).reading
    assert (reading.model_aligns, reading.durations) == (True, None)


def test_only_the_run_says_when_its_aid_began(runs):
    assert "model.aid_after is not a recipe key" in runs["given state"].error


def test_a_fine_tune_goes_without(runs):
    assert set(column(runs["tuned"], "loss/aid_token")) == {None}
