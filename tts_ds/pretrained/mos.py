"""A predicted mean opinion score, from 1 to 5, by Distill-MOS (Stahl and Gamper, 2025)."""

import io
import warnings
from contextlib import redirect_stdout

import torch

from tts_ds.audio.sound import Sound
from tts_ds.errors import UserError
from tts_ds.utils.imports import import_extra

DISTILLMOS = "distillmos"
_RATE = 16_000
# It hears one window of 7.7 s for each further second.
_LONGEST_SECONDS = 30


class MOSModel:
    def __init__(self, name: str, setting: str) -> None:
        if name.lower() != DISTILLMOS:
            raise UserError(f"{setting} is {name!r}. Set it to {DISTILLMOS}, or to none.")
        # It prints where its weights lie, which would spoil --json.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            self.model = import_extra(DISTILLMOS, "eval", setting).ConvTransformerSQAModel().eval()

    def to(self, device: torch.device) -> None:
        self.model.to(device)

    @torch.no_grad()
    def predict(self, sound: Sound) -> float:
        samples = torch.from_numpy(sound.at(_RATE)[: _LONGEST_SECONDS * _RATE])
        return float(self.model(samples[None].to(next(self.model.parameters()).device)))
