"""Tiny models and batches of noise, for tests of the families."""

from dataclasses import replace

import numpy as np
import torch

from tests.codecs import TONE_CODEC
from tts_ds.audio.codecs import load_extractor
from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Clip
from tts_ds.clip import DEFAULT_INPUTS
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup, Step, collator, inputs_of
from tts_ds.models import FAMILIES, build_model, parse_model

RATE = 8000
VOCABULARY_SIZE = 12
# The families that learn from scratch to speak a text.
SPEAKING = [family for family in FAMILIES if family not in ("vocoder", "distill")]


def tiny_model(recipe_name, overrides=(), vocabulary_size=VOCABULARY_SIZE, languages=(), quality_scale=()):
    """No weight is left at zero, where it would hide the paths behind it."""
    recipe = load_recipe(recipe_name, overrides)
    setup = ModelSetup(vocabulary_size, MelSettings.of(recipe.audio, RATE), speakers=2, languages=languages)
    setup = replace(setup, quality_scale=quality_scale)
    model = build_model(recipe.model, completed(recipe, setup))
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.03 * torch.randn(parameter.shape, generator=generator)
    return model


def completed(recipe, setup, **sizes):
    """A family that reads codes gets those of the tones' codec, with any other `sizes`."""
    family, settings = parse_model(recipe.model)
    if "features/codes" in inputs_of(family):
        codes = replace(load_extractor(TONE_CODEC, "").features(), **sizes)
        setup = replace(setup, features={"codes": codes}, languages=("de", "en"))
    return family.completed_setup(settings, setup)


def trained_briefly(recipe_name, overrides, clips):
    """From its real first weights, in its last phase."""
    recipe = load_recipe(recipe_name, overrides)
    model = build_model(recipe.model, ModelSetup(VOCABULARY_SIZE, MelSettings.of(recipe.audio, RATE)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        sum(
            loss.sum() for loss in clip_losses(model, batch_of(model, clips), model.phases(100)[-1]).values()
        ).backward()
        optimizer.step()
    return model


def noise_clip(key, samples, tokens):
    random = np.random.default_rng(key)
    loudness = np.exp(2 * np.sin(np.arange(samples) / 300 + key) - 4)
    waveform = (loudness * random.standard_normal(samples)).astype(np.float32)
    ids = tuple(random.integers(VOCABULARY_SIZE, size=tokens).tolist())
    codes = {"codes": random.integers(16, size=(-(-samples // 400), 3))}
    voice = {"speaker": key % 2, "language": "en" * (key % 2), "reference": None if key == 1 else waveform[::-1] * 2}
    voice |= {"reference_tokens": ids[::-1], "quality": key if key else np.nan}
    return Clip(waveform, text="", tokens=ids, key=key, features=codes, **voice)


# The last two have more tokens than frames, and a single frame.
CLIPS = [noise_clip(key, *size) for key, size in enumerate([(4000, 7), (2500, 4), (3333, 1), (700, 9), (50, 2)])]


def batch_of(model, clips=CLIPS, device="cpu"):
    inputs = DEFAULT_INPUTS | {"language"}
    return collator(model.setup, inputs, torch.device(device))(clips)


def outputs(model, batch, phase=None, update=None, seed=0):
    """Each part's output for one batch, as the trainer asks for them."""
    phase = phase or model.phases(100)[0]
    update = update or phase.first_update
    step = Step(update, phase, batch.draws(seed, update))
    results, handover = {}, {}
    for part in phase.parts:
        results[part] = model.losses(part, batch, step, handover)
        handover = handover | {name: value.detach() for name, value in results[part].handover.items()}
    return results


def clip_losses(model, batch, phase=None, **when):
    """(clips,) for each term of each part."""
    results = outputs(model, batch, phase, **when)
    return {(part, name): loss.per_clip for part, output in results.items() for name, loss in output.losses.items()}
