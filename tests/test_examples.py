"""The commands of docs/guides/add-a-model.md, with a family that lies outside the package."""

import json
import shutil

import pytest
import soundfile

from tests.harness.ranks import ROOT, command
from tests.support.tones import write_tone_corpus
from tts_ds.data.prepare import PrepareOptions, prepare


@pytest.mark.slow
def test_it_learns_its_text_under_zero3_and_speaks_from_a_bundle(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    prepare(
        write_tone_corpus(tmp_path / "corpus", clips=120), tmp_path / "shards", PrepareOptions(held_out=16, workers=1)
    )

    def tts_ds(*words):
        done = command("tts-ds", *words, cwd=tmp_path, PYTHONPATH="examples")
        assert done.returncode == 0, done.stderr
        return done.stdout

    keys = ["train.deepspeed=zero3", "train.updates=100", "data.batch_seconds=8", "model.prior_updates=50"]
    tts_ds("train", "examples/plain.yaml", "data.path=shards", "run.dir=runs/plain", *keys, "--nproc", 2)
    assert json.loads(tts_ds("status", "runs/plain", "--json"))["verdict"] == "learning"
    tts_ds("export", "runs/plain", "plain-voice")
    tts_ds("synth", "plain-voice", "--text", "abcdefgh", "--out", "speech.wav")
    # Eight tones of about 0.09 s.
    assert 0.5 < soundfile.info(tmp_path / "speech.wav").duration < 1
