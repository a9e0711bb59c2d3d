"""The published recipes against the f5-tts package, whose checkpoints must keep fitting them."""

import pytest
import torch
from torch.testing import assert_close

from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup
from tts_ds.models import build_model
from tts_ds.models.flow.timing import evenly_aligned
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.utils import rng

CPU = torch.device("cpu")
SHRUNK = ["model.width=32", "model.layers=4", "model.heads=2", "model.text_width=8", "audio.n_mels=8"]
TEXT = (3, 0, 4, 1, 5)
FRAMES = 20
# The last frame's velocity from f5-tts's DiT and UNetT with the same weights, with the text kept and dropped.
EXPECTED = {
    ("flow-f5", False): [0.8355, 1.5582, -1.301, 0.5692, 2.5114, -1.5624, -0.5785, 0.3071],
    ("flow-f5", True): [0.8373, 1.5238, -1.2303, 0.4212, 2.3738, -1.5353, -0.6019, 0.2222],
    ("flow-e2", False): [-0.6044, 1.0489, -0.303, -0.6465, -0.1256, 0.9305, 0.0013, -1.1122],
    ("flow-e2", True): [-0.1141, 1.5266, -0.8376, 0.0825, -0.0237, 0.7133, -0.2233, -0.559],
}


def built(name, overrides=(), vocabulary_size=2545):
    recipe = load_recipe(name, overrides)
    return build_model(recipe.model, ModelSetup(vocabulary_size, MelSettings.of(recipe.audio, 24_000)))


def fixed_values(name, *shape):
    counters = torch.arange(torch.Size(shape).numel()).numpy()
    return torch.from_numpy(rng.uniform(rng.key_of(name), counters) - 0.5).float().view(shape)


def shrunk(name):
    model = built(name, SHRUNK, vocabulary_size=6)
    for key, parameter in model.named_parameters():
        parameter.data = 0.6 * fixed_values(key, *parameter.shape) + ("norm.weight" in key)
    return model


def velocity(model, dropped):
    frames = Packing(torch.tensor([FRAMES]), CPU)
    text = model.text_condition(evenly_aligned(Tokens.of_texts([TEXT], CPU), frames), torch.tensor([dropped]))
    noisy, prompt = fixed_values("noisy", FRAMES, 8), fixed_values("prompt", FRAMES, 8)
    return model.backbone(noisy, prompt, text, torch.tensor([0.3]), frames)


@pytest.mark.parametrize(("name", "dropped"), EXPECTED)
def test_the_function_is_the_published_one(name, dropped):
    assert_close(velocity(shrunk(name), dropped)[-1], torch.tensor(EXPECTED[name, dropped]), rtol=0, atol=2e-4)


@pytest.mark.parametrize(("name", "millions"), [("flow-f5", 335.8), ("flow-e2", 333.2)])
def test_the_size_is_the_published_one(name, millions):
    with torch.device("meta"):
        model = built(name)
    model.aid = None
    # The paper's figures leave out the token table.
    count = sum(weight.numel() for weight in model.parameters()) - model.text_embedding().weight.numel()
    assert round(count / 1e6, 1) == millions
