"""An audit that an earlier release began is completed with the scores that it would have had."""

import json
import shutil
from pathlib import Path

import pytest

from tts_ds.audit.options import Options
from tts_ds.audit.run import audit

STORED = Path(__file__).parents[1] / "train/format-1/flow"


def test_an_unfinished_audit_of_format_1_is_completed_as_it_was_begun(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    (folder,) = Path("run/audit").iterdir()
    expected = {row[4]: row[:3] for row in map(json.loads, (folder / "ranked.jsonl").read_text().splitlines())}
    (folder / "ranked.jsonl").unlink()
    shutil.rmtree(folder / "chunks")
    audit(Options(Path("run"), json=True))
    clips = json.loads(capsys.readouterr().out)["clips"]
    assert list(Path("run/audit").iterdir()) == [folder] and len(clips) == len(expected)
    for clip in clips:
        assert [clip["score"], clip["decoder"], clip["aligner"]] == pytest.approx(expected[clip["source"]], abs=1e-5)
