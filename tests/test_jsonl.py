"""A resume cuts a run's logs back to its checkpoint, and reads only their ends to do so."""

import json

import pytest

from tts_ds.runs import jsonl

# Together these lines are many times as long as the stretch that is read first.
LINES = [json.dumps({"update": update, "clips": "x" * (update % 300)}) + "\n" for update in range(1, 10_001)]


@pytest.mark.parametrize("update", [0, 1, 4000, 9999, 10_000, 20_000])
def test_later_lines_are_moved_and_an_unfinished_one_is_dropped(tmp_path, update):
    path = tmp_path / "metrics.jsonl"
    path.write_text("".join(LINES) + 'damaged\n{"update": 1')
    jsonl.cut_after(path, update)
    assert path.read_text() == "".join(LINES[:update])
    assert path.with_suffix(".replaced.jsonl").read_text() == "".join(LINES[update:]) + "damaged\n"


def test_only_the_lines_after_the_checkpoint_are_parsed(tmp_path, monkeypatch):
    path, parsed, loads = tmp_path / "metrics.jsonl", [], json.loads
    path.write_text("".join(LINES))
    monkeypatch.setattr(json, "loads", lambda raw: parsed.append(raw) or loads(raw))
    jsonl.cut_after(path, 9990)
    assert len(parsed) == 11
