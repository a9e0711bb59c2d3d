"""The pieces that the batch commands share."""

import json
from itertools import count

import pytest

from tts_ds.errors import UserError
from tts_ds.jobs.read_ahead import read_ahead
from tts_ds.jobs.work_folder import WorkFolder


def test_a_work_folder_keeps_records_and_names_a_damaged_one(tmp_path):
    work = WorkFolder(str(tmp_path / "work"), "json")
    assert work.finished() == set() and not work.has(3)
    work.write(3, b"[1]")
    work.write(12, b"[1")
    (tmp_path / "work" / "notes.json").touch()
    assert work.finished() == {3, 12} and work.has(3) and work.read(3, json.loads) == [1]
    for part in (12, 4):
        with pytest.raises(UserError, match=f"{part:06d}.json is damaged"):
            work.read(part, json.loads)
    work.remove()
    assert not list(tmp_path.iterdir())


def test_reading_ahead_keeps_the_order_takes_few_items_early_and_raises_in_turn():
    numbers = count(-20)
    results = read_ahead(lambda number: 1 / number, numbers, threads=3)
    assert [next(results) for _ in range(20)] == [1 / number for number in range(-20, 0)]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(numbers) == 7
