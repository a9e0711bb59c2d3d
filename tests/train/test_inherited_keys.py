"""The keys that a fine-tuning run takes from its source."""

import pytest

from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.train.start.inherited_keys import from_base_model


@pytest.mark.parametrize(("keys", "backbone"), [([], "dit"), (["model.backbone=multirate"], "multirate")])
def test_the_sources_backbone_outranks_a_shipped_recipes_and_not_the_users(keys, backbone):
    source = load_recipe("flow-small", ["model.backbone=dit"])
    recipe = load_recipe("flow-small", ["finetune.source=source", *keys])
    assert from_base_model(recipe, source, MelSettings.of(source.audio, 24_000)).model["backbone"] == backbone
