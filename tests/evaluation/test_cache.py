"""The recordings and the floor are judged once, and again whenever anything changes that their figures depend on."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.evaluation.models import write_wavlm
from tts_ds.audio.sound import Sound
from tts_ds.evaluation.cache import ScoreCache
from tts_ds.evaluation.cases import Case
from tts_ds.evaluation.models import EvalModels, EvalModelSettings
from tts_ds.text.front_end import FrontEnd

SETTINGS = EvalModelSettings(None, None, False, None)


def noise(seed):
    return Sound(np.random.default_rng(seed).normal(0, 0.1, 4000).astype(np.float32), 8000)


CASE, FLOOR = Case("private/a.wav", "secret words", "en", noise(0), noise(1)), noise(2)


class Counting(EvalModels):
    calls = 0

    def score(self, cases, sounds, front_end):
        self.calls += 1
        return super().score(cases, sounds, front_end)


def judged(case=CASE, sound=FLOOR, settings=SETTINGS, normalizer="none"):
    """Score one sound as a new command would. Return its score, and whether the models were asked."""
    models = Counting(settings)
    (score,) = ScoreCache(models, FrontEnd(normalizer=normalizer), torch.device("cpu")).score({7: case}, {7: sound})
    return score, bool(models.calls)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tts_ds/eval"


def test_the_same_sounds_get_the_same_figures_from_files_that_hold_only_numbers(folder):
    first, was_judged = judged()
    assert was_judged and first.value("mcd") > 0
    assert judged() == (first, False)
    assert judged(replace(CASE, source="moved.wav")) == (replace(first, source="moved.wav"), False)
    (entry,) = folder.iterdir()
    assert json.loads(entry.read_text()) == [
        {"tallies": {name: list(tally) for name, tally in first.tallies.items()}, "is_runaway": False}
    ]
    assert folder.stat().st_mode & 0o077 == 0


def test_any_change_is_judged_anew():
    judged()
    for change in [
        {"sound": noise(3)},
        {"sound": FLOOR._replace(rate=16_000)},
        {"case": replace(CASE, recording=noise(3))},
        {"case": replace(CASE, prompt=noise(3))},
        {"case": replace(CASE, text="other words")},
        {"case": replace(CASE, language="de")},
        {"case": replace(CASE, has_free_voice=True)},
        {"settings": replace(SETTINGS, spell_digits=True)},
        {"settings": replace(SETTINGS, language="de")},
        {"normalizer": "standard"},
    ]:
        assert judged(**change)[1], change


@pytest.mark.slow
def test_a_model_that_changes_in_its_folder_judges_anew(tmp_path):
    settings = replace(SETTINGS, speaker_model=str(write_wavlm(tmp_path / "speaker")))
    assert [judged(settings=settings)[1] for _ in range(2)] == [True, False]
    write_wavlm(tmp_path / "speaker")
    assert judged(settings=settings)[1]


@pytest.mark.parametrize(
    "damage", ["", "[]", "[1]", '[{"tallies": 1}]', '[{"tallies": {"mcd": [1, 0]}, "is_runaway": false}]']
)
def test_a_damaged_entry_is_replaced(folder, damage):
    first, _ = judged()
    next(folder.iterdir()).write_text(damage)
    assert [judged(), judged()] == [(first, True), (first, False)]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert judged()[0].value("mcd") > 0 and judged()[1]
    assert "XDG_CACHE_HOME" in caplog.text
