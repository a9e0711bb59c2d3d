from types import SimpleNamespace

import pytest

from tts_ds.contract import Phase, phases_by_share
from tts_ds.train.phases import phases_after


def planned(updates, shares=(0.3, 0.2, 0.5)):
    return phases_by_share(updates, [(Phase(name), share) for name, share in zip("abc", shares, strict=True)])


def starts(phases):
    return {phase.name: phase.first_update for phase in phases}


def test_each_phase_with_a_share_gets_an_update_at_least():
    assert starts(planned(100)) == {"a": 1, "b": 31, "c": 51}
    assert starts(planned(3, (0.01, 0.01, 0.98))) == {"a": 1, "b": 2, "c": 3}
    assert starts(planned(100, (0, 0.25, 0.75))) == {"b": 1, "c": 26}


@pytest.mark.parametrize(
    ("done", "updates", "expected"),
    [
        (40, 100, {"a": 1, "b": 31, "c": 51}),
        (100, 1000, {"a": 1, "b": 31, "c": 51}),
        (40, 1000, {"a": 1, "b": 31, "c": 501}),
        (30, 1000, {"a": 1, "b": 301, "c": 501}),
        (29, 40, {"a": 1, "b": 30, "c": 31}),
    ],
)
def test_another_length_moves_only_the_phases_to_come(done, updates, expected):
    checkpoint = SimpleNamespace(update=done, state={"phase_starts": starts(planned(100))})
    assert starts(phases_after(checkpoint, planned(updates))) == expected
