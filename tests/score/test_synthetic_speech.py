"""`score` on speech by espeak-ng, which needs no corpus."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.score.test_score import command, files_in
from tests.support import degraded
from tests.support.servers import S3Server, serving
from tts_ds.audio.decode import resample
from tts_ds.audio.sound import Sound
from tts_ds.cli import main
from tts_ds.data.format import scores
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.pretrained import mos
from tts_ds.text.phonetics import espeak

RATE = degraded.RATE
TEXTS = [
    "The train to the coast leaves from platform four.",
    "The train to the airport leaves from platform four.",
    "Please keep your luggage with you.",
    "Doors are closing.",
    "A child has lost a yellow boot.",
    "Mind the gap.",
]
WITHOUT_MOS = "--mos-model", "none"


@cache
def spoken(text):
    return resample(*espeak.speak(text), RATE)


def prepared(folder, clips):
    corpus = degraded.write_corpus(folder.with_name(f"{folder.name}-corpus"), clips)
    prepare(corpus, folder, PrepareOptions(held_out=0, workers=1))
    return folder


def groups(found):
    return {frozenset(Path(name).stem for name in (line["source"], line["of"])) for line in found["duplicates"]}


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (1, 1), (0, 3)])
def test_sentences_that_share_a_chime_are_no_copies_and_real_copies_are(tmp_path, before, after):
    generator, chimes = np.random.default_rng(0), [degraded.chime(3)[: seconds * RATE] for seconds in (before, after)]
    clips = {
        f"{number}": (np.concatenate([chimes[0], 0.3 * spoken(text), chimes[1]]), text)
        for number, text in enumerate(TEXTS)
    }
    changes = [degraded.mp3, degraded.quieter, degraded.trimmed, degraded.telephone, degraded.padded]
    for number, change in enumerate(changes):
        clips[change.__name__] = change(clips[f"{number}"][0], generator), TEXTS[number]
    found = command("score", prepared(tmp_path / "shards", clips), *WITHOUT_MOS)
    assert groups(found) == {frozenset((f"{number}", change.__name__)) for number, change in enumerate(changes)}


def test_the_mos_can_be_left_out_and_added_later(tmp_path):
    generator, clean = np.random.default_rng(0), spoken(TEXTS[2])
    clips = {"narrow": degraded.telephone(clean, generator), "clean": clean}
    clips["clipped"] = degraded.clipped(spoken(TEXTS[4]), generator)
    shards = prepared(tmp_path / "shards", {name: (samples, name) for name, samples in clips.items()})
    found = command("score", shards, *WITHOUT_MOS)
    assert set(scores.available(Index(shards))) == {"bandwidth", "clipping", "speaking_rate", "duplicate"}
    assert [(line["source"], line["of"]) for line in found["duplicates"]] == [("narrow.flac", "clean.flac")]
    before = files_in(shards)
    quality = {Path(line["source"]).stem: line["quality"] for line in command("score", shards)["scores"]}
    assert quality["clean"] > max(quality["clipped"], quality["narrow"]) + 0.5
    assert {path.stem for path, _ in files_in(shards).items() - before.items()} == {"mos-1", "quality-1"}
    assert main(["score", str(shards), "--mos-model", "utmos"]) == 2


def test_a_test_set_is_only_read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shards = prepared(tmp_path / "shards", {f"{number}": (spoken(text), text) for number, text in enumerate(TEXTS)})
    test = prepared(tmp_path / "test", {"leaked": (0.5 * spoken(TEXTS[3]), TEXTS[3])})
    before = files_in(test)
    with serving(test) as server:
        found = command("score", shards, "--test", server.url, *WITHOUT_MOS)
    assert [(line["source"], line["kind"]) for line in found["duplicates"]] == [("3.flac", "test")]
    assert groups(command("score", shards, "--test", test, *WITHOUT_MOS)) == groups(found)
    assert files_in(test) == before


@pytest.mark.slow
def test_shards_in_s3_are_scored_there(tmp_path):
    clips = {"loud": (spoken(TEXTS[2]), TEXTS[2]), "quiet": (0.5 * spoken(TEXTS[2]), TEXTS[2])}
    server = S3Server(prepared(tmp_path / "shards", clips))
    server.start()
    try:
        words = [sys.executable, "-m", "tts_ds", "score", server.url, *WITHOUT_MOS, "--nproc=1", "--json"]
        printed = subprocess.check_output(words, env=os.environ | server.variables | {"XDG_CACHE_HOME": str(tmp_path)})
    finally:
        server.stop()
    assert groups(json.loads(printed)) == {frozenset(clips)}


def test_scores_of_format_2_are_kept_and_only_their_fingerprints_are_made_again(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shards = shutil.copytree(Path(__file__).parents[1] / "train/format-2/shards", Path("shards"))
    before = files_in(shards)
    assert command("score", shards)["clips"] == 13
    added = sorted(path for path, _ in files_in(shards).items() - before.items())
    assert [path.name for path in added] == ["envelopes.npy", "records.npy"]
    added[0].write_bytes(added[0].read_bytes()[:200])
    assert main(["score", str(shards)]) == 2 and "Delete that folder" in capsys.readouterr().err


def test_the_predicted_mos_is_the_published_models_whatever_the_batch(monkeypatch):
    monkeypatch.setitem(mos._BATCH_SECONDS, "cpu", 30)
    model, speech = mos.MOSModel(mos.DISTILLMOS, "the test"), spoken(" ".join(TEXTS))
    sounds = [Sound(speech[: round(seconds * RATE)], RATE) for seconds in (0.7, 8.2, 7.6, 2)]
    with torch.no_grad():
        published = [float(model.model(torch.from_numpy(sound.samples)[None])) for sound in sounds]
    assert [model.predict(sound) for sound in sounds[:2]] == pytest.approx(published[:2], abs=1e-4)
    batched = model.predict_many(sounds)
    assert batched.pop(1) == pytest.approx(published.pop(1), abs=0.1)
    assert batched == pytest.approx(published, abs=1e-4)
