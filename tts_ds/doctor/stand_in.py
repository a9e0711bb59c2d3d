"""Makes a few minutes of shards that stand for a corpus which does not exist yet, for `doctor --hours`."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np

from tts_ds.audio.decode import write_wav
from tts_ds.clip import FEATURES
from tts_ds.config.schema import DataConfig, Recipe, RunConfig
from tts_ds.contract import inputs_of
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.encode.stand_in import store_random_features
from tts_ds.errors import UserError
from tts_ds.inference.loading import open_model
from tts_ds.models import family_class
from tts_ds.utils.console import quietly
from tts_ds.utils.files import write_atomically

_MOST_HOURS = 1e8
_CLIPS, _HELD_OUT, _SPEAKERS = 96, 4, 4
# The lengths of a corpus that was cut into sentences are about log-normal.
_MEDIAN_SECONDS, _LOG_SPREAD = 8.0, 0.55
_SAMPLE_RATE, _LETTERS_A_SECOND = 24_000, 14
# Noise this loud takes as much room in FLAC as speech does.
_LOUDNESS = 0.003
_WORDS = "a quick brown fox jumps over the lazy dog while five judges pack my box with liquor".split()  # noqa: SIM905

ASSUMPTION = f"clips have a median of {_MEDIAN_SECONDS:g} s and {_LETTERS_A_SECOND} letters a second, and are FLAC"


def on_stand_in(recipe: Recipe, hours: float, scratch: Path) -> Recipe:
    """Write made-up shards for a corpus of so many hours into `scratch`, and return the recipe of a new run on them.

    The recipe loses the keys that name or filter its own shards.
    """
    if not 0 < hours <= _MOST_HOURS:
        raise UserError(f"--hours is {hours:g}. Give the corpus's hours, above 0 and up to {_MOST_HOURS:,.0f}.")
    data, shards = recipe.data, scratch / "shards"
    _write_corpus(scratch / "corpus", data, recipe.audio.sample_rate or _SAMPLE_RATE)
    options = PrepareOptions(held_out=_HELD_OUT, workers=1, language="en", min_seconds=0, max_seconds=3600)
    with quietly():
        prepare(scratch / "corpus", shards, options)
        for name in _stored_inputs(recipe):
            store_random_features(Index(str(shards)), name, data.codec)
    of_batches = ("batch_seconds", "group_seconds", "min_seconds", "max_seconds", "neighbours", "workers")
    data = DataConfig(path=str(shards), **{key: getattr(data, key) for key in of_batches})
    return replace(recipe, data=data, run=RunConfig())


def _write_corpus(folder: Path, data: DataConfig, sample_rate: int) -> None:
    random, rows = np.random.default_rng(0), ["audio_file|text|speaker"]
    lengths = NormalDist(math.log(_MEDIAN_SECONDS), _LOG_SPREAD)
    for number in range(_CLIPS):
        seconds = math.exp(lengths.inv_cdf((number + 0.5) / _CLIPS))
        seconds = min(max(seconds, data.min_seconds), data.max_seconds)
        noise = random.normal(0, _LOUDNESS, int(seconds * sample_rate)).astype(np.float32)
        write_wav(folder / f"{number}.wav", noise, sample_rate)
        letters = math.ceil(seconds * _LETTERS_A_SECOND)
        text = " ".join(random.choice(_WORDS, letters))[:letters]
        rows.append(f"{number}.wav|{text}|voice {number % _SPEAKERS}")
    write_atomically(folder / "metadata.csv", "\n".join(rows) + "\n")


def _stored_inputs(recipe: Recipe) -> list[str]:
    """Return the names of the stored features that the recipe's model reads."""
    family = recipe.model.get("family")
    if not family and recipe.finetune.source:
        family = open_model(recipe.finetune.source, weights=False).recipe.model["family"]
    inputs = inputs_of(family_class(family)) if family else frozenset()
    return [name.removeprefix(FEATURES) for name in inputs if name.startswith(FEATURES)]
