"""A plain model from a checkpoint."""

import torch

from tts_ds.checkpoint import Checkpoint
from tts_ds.contract import Family, ModelSetup
from tts_ds.models import build_model


def trained_model(checkpoint: Checkpoint, device: str | torch.device) -> Family:
    """With the averaged weights, in evaluation mode."""
    setup = ModelSetup.from_dict(checkpoint.setup)
    model = build_model(checkpoint.recipe.model, setup)
    checkpoint.load_into(model, ema=True)
    return model.to(device).eval()
