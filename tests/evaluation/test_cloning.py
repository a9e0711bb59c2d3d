"""An evaluation is called zero-shot only if the model cannot have heard its voices."""

import logging
from collections import Counter

import pytest

from tests.models.tiny import tiny_model
from tests.support.tones import LETTERS, write_tone_corpus
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.evaluation.cloning import TrainingHistory
from tts_ds.evaluation.corpus import list_clips
from tts_ds.evaluation.options import Options
from tts_ds.inference.bundle import write_bundle
from tts_ds.text.tokenizer import Tokenizer

PEOPLE = ["ann", "bob", "cy", "di"]


def shards_of(folder, speakers, held_out_by="speaker"):
    """Return the folder and the fingerprint of shards with three clips of each speaker."""
    listing = write_tone_corpus(folder / "corpus", clips=3 * len(speakers)) / "metadata.csv"
    rows = [line.split("|")[:2] for line in listing.read_text().splitlines()[1:]]
    lines = [f"{audio}|{text}|{speakers[number // 3]}" for number, (audio, text) in enumerate(rows)]
    listing.write_text("\n".join(["audio_file|text|speaker", *lines]))
    options = PrepareOptions(held_out=3 if held_out_by == "speaker" else 5, held_out_by=held_out_by, workers=1)
    return folder / "shards", prepare(folder / "corpus", folder / "shards", options).fingerprint


@pytest.fixture
def note_on(caplog):
    def note_on(shards, history):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            list_clips(Options("run", str(shards), held_out=True), history)
        assert "are prompted with another clip" in caplog.text
        return caplog.text

    return note_on


def test_it_takes_a_model_that_was_trained_on_these_shards_alone(tmp_path, note_on):
    shards, fingerprint = shards_of(tmp_path, PEOPLE)
    assert "so this is zero-shot" in note_on(shards, TrainingHistory([fingerprint]))
    for history, reason in [
        (TrainingHistory(), "does not record"),
        (TrainingHistory(["other"]), "trained on other shards"),
        (TrainingHistory([fingerprint, "other"]), "several sets of shards"),
        (TrainingHistory([fingerprint], is_fine_tuned=True), "fine-tuned from another"),
    ]:
        note = note_on(shards, history)
        assert reason in note and "zero-shot" not in note


@pytest.mark.parametrize(
    ("speakers", "held_out_by", "reason"),
    [
        ([f"chapter-{number}.flac#1" for number in range(5)], "speaker", "name speakers by recording"),
        (PEOPLE, "clip", "Training hears"),
    ],
)
def test_it_takes_speakers_that_are_people_and_are_held_out_whole(tmp_path, note_on, speakers, held_out_by, reason):
    shards, fingerprint = shards_of(tmp_path, speakers, held_out_by)
    note = note_on(shards, TrainingHistory([fingerprint]))
    assert reason in note and "zero-shot" not in note


def test_a_bundle_that_is_exported_again_remembers_that_it_was_fine_tuned(tmp_path, capsys):
    shards, fingerprint = shards_of(tmp_path, PEOPLE)
    tokenizer, keys = Tokenizer.train(TextConfig(), Counter(LETTERS), []), ["model.steps=1"]
    model, recipe = tiny_model("flow-tiny", keys, tokenizer.size), load_recipe("flow-tiny", keys)
    judges = "--asr=none", "--speaker-model=none", "--mos-model=none"
    for is_fine_tuned in (False, True):
        first, again = tmp_path / f"first-{is_fine_tuned}", tmp_path / f"again-{is_fine_tuned}"
        write_bundle(first, model, recipe, tokenizer, trained_on=[fingerprint], is_fine_tuned=is_fine_tuned)
        assert main(["export", str(first), str(again)]) == 0
        assert main(["eval", str(again), str(shards), *judges, "--clips=1", "--nproc=1"]) == 0
        assert ("zero-shot" in capsys.readouterr().err) != is_fine_tuned
