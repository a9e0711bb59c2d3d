"""One run, any cluster: every stage, number of ranks, accumulation and worker count against plain PyTorch."""

import itertools

import pytest
import torch

from tests.harness.plain_loop import TOLERANCE, assert_same_as_plain, plain_run
from tests.harness.ranks import TINY_FLOW, matrix, train_all
from tts_ds.config.load import load_recipe
from tts_ds.runs.checkpoint import KINDS, Checkpoint

STAGES = (0, 1, 2, 3)
# (ranks, stage, accumulation, loader workers, where null means threads).
LAYOUTS = matrix(
    list(itertools.product((1, 2, 3), STAGES, (False, True), (0, 1, "null"))),
    [
        (1, 0, False, 0), (1, 1, True, "null"), (1, 3, True, 1), (2, 0, True, 0), (2, 1, False, 1),
        (2, 2, True, "null"), (2, 3, False, "null"), (3, 1, True, 0), (3, 2, False, 0),
    ],
)  # fmt: skip
# (ranks, stage) before and after the stop.
MOVES = [((1, 0), (2, 3)), ((1, 3), (3, 1)), ((2, 1), (3, 0)), ((3, 2), (1, 0))]
MOVES = matrix([*MOVES, ((2, 2), (3, 3)), ((3, 3), (1, 2)), ((3, 0), (1, 1))], [*MOVES[:2], ((3, 3), (1, 2))])


def layout(stage, accumulation=False, workers=0):
    seconds = 1.1 if accumulation else 100
    return [f"train.deepspeed=zero{stage}", f"train.micro_batch_seconds={seconds}", f"data.workers={workers}"]


@pytest.fixture(scope="module")
def common(tone_shards):
    return [TINY_FLOW, f"data.path={tone_shards}", "checkpoint.every=1"]


@pytest.fixture(scope="module")
def plain(common):
    return plain_run(load_recipe(common[0], common[1:]))


@pytest.fixture(scope="module")
def outcomes(common, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")

    def half(side, ranks):
        runs = {}
        for number, move in enumerate(MOVES):
            if move[side][0] == ranks:
                keys = [*common, *layout(move[side][1], side == 1), f"run.dir={folder}/move-{number}"]
                runs[f"move-{number}-{side}"] = keys + ([] if side else ["train.stop_at=5"])
                # A learning rate of almost nothing and moments that forget nothing leave the restored state as it is.
                still = [
                    "optimizer.learning_rate=1e-30",
                    "optimizer.warmup_updates=0",
                    "train.stop_at=6",
                    *(f"optimizer.beta{n}=0.999999999999" for n in (1, 2)),
                ]
                runs[f"still-{number}-{side}"] = [
                    *keys,
                    f"run.dir={folder}/still-{number}",
                    *(still if side else ["train.stop_at=5"]),
                ]
        return runs

    outcomes = {}
    for ranks in (1, 2, 3):
        runs = {"-".join(map(str, case)): common + layout(*case[1:]) for case in LAYOUTS if case[0] == ranks}
        outcomes |= train_all(ranks, runs | half(0, ranks) | (half(1, ranks) if ranks > 1 else {}), folder)
    return outcomes | train_all(1, half(1, 1), folder)


@pytest.mark.parametrize(("ranks", "stage", "accumulation", "workers"), LAYOUTS)
def test_ten_updates_equal_plain_pytorch(outcomes, plain, ranks, stage, accumulation, workers):
    outcome = outcomes[f"{ranks}-{stage}-{accumulation}-{workers}"]
    assert_same_as_plain(outcome, plain)
    assert {(line["ranks"], line["zero_stage"]) for line in outcome.metrics} == {(ranks, stage)}
    assert all((line["micro_batches"] > 1) == accumulation for line in outcome.metrics)
    # There are two validation clips, so one of three ranks has none.
    alone = next(iter(outcomes.values())).metrics[-1]["held_out_loss"]
    assert outcome.metrics[-1]["held_out_loss"] == pytest.approx(alone, rel=TOLERANCE)


def test_the_yardstick_clips_some_gradients(plain):
    assert max(torch.nn.utils.get_total_norm(update["generator"].values()) for update in plain.gradients) > 1


@pytest.mark.parametrize("number", range(len(MOVES)))
def test_a_resume_on_another_layout_goes_on_the_same(outcomes, plain, number):
    outcome = outcomes[f"move-{number}-1"]
    assert_same_as_plain(outcome, plain)
    assert [(line["ranks"], line["zero_stage"]) for line in outcome.metrics] == [MOVES[number][0]] * 5 + [
        MOVES[number][1]
    ] * 5


@pytest.mark.parametrize("number", range(len(MOVES)))
def test_a_resume_on_another_layout_restores_the_state_exactly(outcomes, number):
    before, after = (Checkpoint(outcomes[f"still-{number}-1"].folder.checkpoint(update)) for update in (5, 6))
    assert after.state["optimizers"]["generator"]["steps"] == 6
    for name in before.state["parameters"]:
        saved = {kind: before.read(kind, name) for kind in KINDS}
        saved["ema"].lerp_(saved["weights"], 1 - 6 / 15)
        for kind in KINDS:
            # Zeros, and only they, can show what is left of a step.
            torch.testing.assert_close(after.read(kind, name), saved[kind], rtol=2e-7 * (kind == "ema"), atol=1e-11)
