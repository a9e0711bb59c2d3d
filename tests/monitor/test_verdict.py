"""The rules, on made-up readings. benchmarks/quality/monitor_trials.py tries them on real speech."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from tts_ds.config.load import load_recipe
from tts_ds.monitor import schedule
from tts_ds.monitor.causes import CAUSES, LOOP_ADVICE
from tts_ds.monitor.results import AlignerResult, DurationResult, EmbeddingResult, Gap, Group, ProbeResult, Verdict
from tts_ds.monitor.verdict import diagnose
from tts_ds.train.callbacks.monitor.advice import advice_for

NONE, LARGE = Gap(0.002, 0.004, 32), Gap(0.2, 0.01, 32)
ALIGNER = AlignerResult("monitor", 600, LARGE, 1, 2, 0.1, 0.1)
EMBEDDING = EmbeddingResult(gradient=0.01, drift=0.1, effective_rank=20, spread=0.9, unknown_share=0)
SLOW = ProbeResult(NONE, NONE, {}, {}, True, 0.0, False, ALIGNER, EMBEDDING)
HEALTHY = replace(SLOW, gap=LARGE, ema_gap=LARGE)
BAD_DATA = replace(SLOW, aligner=replace(ALIGNER, gap=NONE))


def progress(done, warmup=50, planned=2000, rate=3e-3):
    patience = schedule.default_patience(warmup)
    return schedule.TrainingProgress(done, done, planned, warmup, patience, rate, rate * done / 2, rate * planned / 2)


def after(*readings, done=400, **keys):
    verdict = Verdict()
    for back, reading in zip(range(len(readings), 0, -1), readings, strict=True):
        verdict = diagnose(reading, progress(done + 1 - back, **keys), verdict, LOOP_ADVICE)
    return verdict


def groups(share, gap):
    return {"source good": Group(1 - share, LARGE, LARGE), "source other": Group(share, gap, gap)}


FAULTS = {
    "transcripts_mismatch": BAD_DATA,
    "source_mismatch": replace(HEALTHY, groups=groups(0.5, NONE)),
    "unknown_tokens": replace(HEALTHY, embedding=replace(EMBEDDING, unknown_share=0.95)),
    "target_leak": replace(HEALTHY, leak=0.4),
    "embedding_collapsed": replace(SLOW, embedding=replace(EMBEDDING, spread=0.0)),
    "text_not_connected": replace(SLOW, text_has_effect=False, embedding=replace(EMBEDDING, gradient=0)),
    "text_always_dropped": replace(SLOW, embedding=replace(EMBEDDING, gradient=0)),
}


@pytest.mark.parametrize(("cause", "reading"), FAULTS.items())
def test_a_fault_is_called_at_the_second_probe_and_only_the_datas_during_the_warm_up(cause, reading):
    assert after(reading).state != "not_learning"
    verdict = after(reading, reading)
    assert (verdict.state, verdict.cause, verdict.since) == ("not_learning", cause, 400)
    early, due = (after(reading, reading, done=done, warmup=20_000, planned=10**6) for done in (500, 600))
    assert (early.cause, due.cause) == (None, cause if cause.endswith(("_mismatch", "_tokens")) else None)


def test_a_source_and_its_one_language_share_a_line_of_evidence():
    own = groups(0.5, Gap(0.1, 0.01, 32))
    evidence = after(replace(HEALTHY, groups={"language en": own["source good"], **own})).evidence
    named = [line.partition(", the gap")[0] for line in evidence if line.startswith("On 32 clips of")]
    assert named == ["On 32 clips of language en (source good)", "On 32 clips of source other"]


def test_a_large_gap_is_learning_and_a_significant_small_one_is_not():
    assert after(HEALTHY).state == "learning"
    small = Gap(0.03, 0.002, 64)
    assert after(replace(SLOW, gap=small, ema_gap=small)).state == "too_early"


def test_figures_of_the_embedding_do_not_overrule_a_large_gap():
    odd = replace(HEALTHY, embedding=replace(EMBEDDING, gradient=0, drift=0, spread=0.01))
    assert after(odd, odd).state == "learning"


def test_a_frozen_embedding_is_not_blamed_for_having_no_gradient():
    frozen = replace(SLOW, embedding=replace(EMBEDDING, gradient=0, is_frozen=True))
    assert after(frozen, frozen).state == "too_early"


def test_a_verdict_is_withdrawn_either_way():
    assert after(BAD_DATA, BAD_DATA, HEALTHY).state == "learning"
    assert after(HEALTHY, BAD_DATA, BAD_DATA).state == "not_learning"


def test_a_slow_decoder_gets_time_and_its_data_is_never_blamed():
    assert after(SLOW, SLOW, done=2000).state == "too_early"
    assert after(SLOW, SLOW, done=200_000, warmup=20_000, planned=1_200_000, rate=7.5e-5).state == "too_early"
    assert after(SLOW, SLOW, done=5000, planned=10_000).cause == "decoder_ignores_text"


def test_a_low_rate_is_a_fault_only_if_the_schedule_will_never_make_up_for_it():
    assert after(SLOW, SLOW, rate=1e-5).cause == "learning_rate_too_low"
    assert after(SLOW, SLOW, rate=1e-6, planned=10**7).cause == "learning_rate_too_low"
    assert after(SLOW, SLOW, rate=1e-4, planned=10**5).state == "too_early"


def test_a_failing_source_is_named_once_it_has_had_its_share_of_training():
    assert "source other" in after(FAULTS["source_mismatch"], FAULTS["source_mismatch"]).summary
    rare = replace(HEALTHY, groups=groups(0.02, NONE))
    assert after(rare, rare).state == "learning"


def test_a_few_clips_cannot_condemn_a_run():
    few = Gap(0, 0.001, 3)
    reading = replace(SLOW, gap=few, ema_gap=few, aligner=replace(ALIGNER, gap=few))
    assert "too few" in after(reading, reading).summary


@pytest.mark.parametrize("gap", [Gap(0, 0.001, 3), Gap(0.08, 0.02, 4)])
def test_the_aligners_many_clips_decide_where_the_validation_clips_are_few(gap):
    reading = replace(BAD_DATA, gap=gap, ema_gap=gap)
    assert after(reading, reading).cause == "transcripts_mismatch"


def test_the_data_is_blamed_only_if_the_right_text_wins_by_chance_however_wide_the_gaps_error():
    unclear = replace(ALIGNER, gap=Gap(0.04, 0.05, 20))
    readings = [replace(SLOW, aligner=replace(unclear, wins=wins)) for wins in (0.55, 0.75)]
    assert [after(each, each).cause for each in readings] == ["transcripts_mismatch", None]


def test_a_decoder_without_an_aid_is_told_of_one_early_and_one_with_it_gets_less_time():
    large = {"warmup": 20_000, "planned": 1_200_000, "rate": 7.5e-5}
    verdict = after(SLOW, SLOW, done=600, **large)
    assert (verdict.state, "has not begun" in verdict.summary) == ("too_early", True)
    assert verdict.advice.startswith(LOOP_ADVICE["unaided"])
    aided = replace(SLOW, model_aligns=True)
    assert [after(aided, aided, done=done, **large).cause for done in (80_000, 100_000)] == [
        None,
        "decoder_ignores_text",
    ]
    late = replace(progress(200_000, **large), aided_after=150_000)
    assert diagnose(aided, late, Verdict(strikes=5), LOOP_ADVICE).state == "too_early"


@pytest.mark.parametrize(
    ("ratio", "correlation", "cause"),
    [
        (1.1, 0.5, None),
        (1, 0.02, "durations_not_learned"),
        (2, 0.5, "durations_drifted"),
        (0.5, 0.5, "durations_drifted"),
    ],
)
def test_durations_are_judged_once_the_patience_is_spent(ratio, correlation, cause):
    reading = replace(HEALTHY, durations=DurationResult(ratio, correlation))
    assert (after(reading, reading, done=200).cause, after(reading, reading).cause) == (None, cause)


def test_probes_thin_out_but_never_stop():
    due = [done for done in range(1, 60_001) if schedule.is_due(done)]
    assert due[:6] == [50, 100, 150, 200, 300, 400]
    assert sum(done <= 10_000 for done in due) == 20
    assert due[-3:] == [40_000, 50_000, 60_000]


def test_the_manual_has_a_row_for_each_cause_with_the_keys_that_its_advice_names():
    manual = (Path(__file__).parents[2] / "docs/guides/monitor.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", manual, re.MULTILINE))
    assert rows.keys() == CAUSES.keys()
    for advice in (
        advice_for(load_recipe("flow-tiny", keys)) for keys in ([], ["model.alignment=filler", "model.aid_updates=0"])
    ):
        assert advice.keys() == LOOP_ADVICE.keys()
        assert all(key in row for name, row in rows.items() for key in re.findall(r"[a-z]+\.[a-z_]+", advice[name]))


def test_a_hard_source_is_not_blamed_for_being_beside_an_easy_one():
    hard = Group(0.5, NONE, Gap(0.04, 0.005, 32))
    reading = replace(SLOW, groups={"source easy": Group(0.5, NONE, LARGE), "source hard": hard})
    assert after(reading, reading).state == "too_early"


def test_a_good_half_is_not_blamed_when_the_gap_of_the_whole_is_lost_in_noise():
    good, bad = Group(0.5, NONE, Gap(0.16, 0.06, 32)), Group(0.5, NONE, Gap(-0.05, 0.03, 32))
    reading = replace(BAD_DATA, groups={"source good": good, "source bad": bad})
    assert after(reading, reading).summary.startswith("The transcripts of source bad do not")
