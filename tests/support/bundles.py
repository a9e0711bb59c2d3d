"""Bundles of tiny models with random weights, which speak the tones' rate."""

import dataclasses
import string
from collections import Counter

import soundfile

from tests.harness.ranks import ROOT
from tests.models.tiny import RATE, tiny_model
from tests.support.recordings import tone
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.inference.bundle import write_bundle
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.phonetics import phonemes
from tts_ds.text.tokenizer import Tokenizer

LETTERS = Tokenizer.train(TextConfig(), Counter(string.ascii_lowercase + "é .,"), [])


def phoneme_tokenizer():
    trained = Tokenizer.train(TextConfig(phonemes="en-us"), Counter(phonemes.INVENTORY), [])
    return Tokenizer(trained.model, FrontEnd("en-us", language="en"))


def tiny_bundle(folder, name="flow", keys=(), tokenizer=LETTERS):
    """Write the model of tests/tiny-NAME.yaml."""
    recipe, keys = ROOT / "tests" / f"tiny-{name}.yaml", [*keys, f"text.phonemes={tokenizer.voice or ''}"]
    keys.append("text.normalizer=none")
    model = tiny_model(recipe, keys, tokenizer.size)
    if model.numbers_speakers:
        model.setup = dataclasses.replace(model.setup, speaker_names=("anna", "bo"))
    write_bundle(folder, model, load_recipe(recipe, keys), tokenizer)
    return folder


def write_voices(folder, names=("anna", "bo")):
    folder.mkdir()
    for number, name in enumerate(names):
        soundfile.write(folder / f"{name}.wav", tone(0.6, RATE, 200 + 150 * number), RATE)
        (folder / f"{name}.txt").write_text("one two\n")
    return folder
