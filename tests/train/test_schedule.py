from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_ds.config.schema import OptimizerConfig
from tts_ds.train.schedule import Rate, decay_updates, ema_decay, learning_rate, outlook


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("linear", [1, 2, 2, 1.75, 1.5, 1.25]),
        ("cosine", [1, 2, 2, 1.8536, 1.5, 1.1464]),
        ("constant", [1, 2, 2, 2, 2, 2]),
        ("wsd", [1, 2, 2, 2, 2, 1.5]),
    ],
)
def test_the_rate_warms_up_and_decays(schedule, rates):
    keys = OptimizerConfig(learning_rate=2, warmup_updates=2, schedule=schedule, final_share=0.5, decay_updates=2)
    assert [learning_rate(keys, done, 6) for done in range(1, 7)] == pytest.approx(rates, abs=1e-4)


SCHEDULES = st.builds(
    OptimizerConfig,
    learning_rate=st.floats(1e-5, 1e-2),
    schedule=st.sampled_from(["linear", "cosine", "constant", "wsd"]),
    warmup_updates=st.integers(1, 40),
    decay_updates=st.none() | st.integers(1, 200),
    final_share=st.sampled_from([0, 0.1]),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(SCHEDULES, st.integers(1, 300), st.floats(0, 1)), min_size=2, max_size=4))
def test_no_resume_moves_the_rate_by_more_than_a_warm_up_step(starts):
    """Each start has its own keys and length, and stops somewhere. A decay may be asked to be steeper."""
    rate, done, peak = Rate(), 0, 0
    for number, (keys, more, share) in enumerate(starts):
        length, peak = done + more, max(peak, keys.learning_rate)
        step = peak / keys.warmup_updates
        for done in range(length - more + 1, length - more + 1 + max(1, round(share * more))):
            before, rate = rate.value, rate.next(keys, done, length)
            own_fall = learning_rate(keys, done - 1, length) - learning_rate(keys, done, length)
            assert -max(step, own_fall) * 1.000001 <= rate.value - before <= step * 1.000001
            assert own_fall <= step * 1.000001 or decay_updates(keys, length) < 1.6 * keys.warmup_updates
            assert rate.value > 0 and (number or rate.value == learning_rate(keys, done, length))


def test_an_extension_climbs_to_its_new_schedule_and_says_so():
    keys = OptimizerConfig(learning_rate=1, warmup_updates=10)
    rate, rates = Rate(learning_rate(keys, 110, 110), 1), []
    assert "0.01 at update 110; moves by a warm-up step an update" in outlook(keys, rate, 110, range(1, 1011))
    assert "to 0.892 at update 119; follows linear" in outlook(keys, rate, 110, range(1, 1011))
    assert "does not reach" in outlook(replace(keys, schedule="constant"), rate, 110, range(1, 113))
    for done in range(111, 121):
        rates.append((rate := rate.next(keys, done, 1010)).value)
    assert [after - before for before, after in pairwise(rates)] == pytest.approx([0.1] * 7 + [0.082, -0.001])


def test_the_average_starts_short_and_ends_at_its_limit():
    assert [ema_decay(0.99, done) for done in (1, 91, 10_000)] == [0.1, 0.91, 0.99]
