"""Carries noise to a mel by Euler steps along a predicted velocity."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tts_ds.models.flow.backbones import Backbone
from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.packing import Packing

# The seven steps that Zheng et al. (2025) kept of 32: the path bends early, and is nearly straight after that.
_PRUNED_TIMES = np.array([0, 2, 4, 6, 8, 16, 24, 32]) / 32

# A function from (frames, n_mels) and the flow's time to the velocity there.
Velocity = Callable[[Tensor, float], Tensor]


@dataclass(frozen=True)
class Conditions:
    """All that a backbone is told about each frame, besides its noisy values."""

    frames: Packing
    # (frames, n_mels) the scaled mel of the prompt, with zeros at the frames to predict.
    prompt: Tensor
    # (frames, text_width)
    text: Tensor


def solver_times(config: FlowConfig, steps: int) -> list[float]:
    """Return the times, from 0 to 1, between which the solver steps. F5-TTS's sway sampling then shifts them."""
    times = [step / steps for step in range(steps + 1)]
    if config.time_grid == "pruned":
        times = np.interp(times, np.linspace(0, 1, len(_PRUNED_TIMES)), _PRUNED_TIMES).tolist()
    return [time + config.sway * (math.cos(math.pi / 2 * time) - 1 + time) for time in times]


def guided(backbone: Backbone, given: Conditions, unconditioned_text: Tensor | None, guidance: float) -> Velocity:
    """Return a backbone's velocity. Given the text of a clip without conditions, it has classifier-free guidance."""
    rows, prompt, text = given.frames, given.prompt, given.text
    if unconditioned_text is not None:
        # One batch holds every clip twice: with its conditions, and then without.
        rows = rows.copies(2)
        prompt, text = torch.cat([prompt, torch.zeros_like(prompt)]), torch.cat([text, unconditioned_text])

    def velocity(x: Tensor, time: float) -> Tensor:
        times = torch.full((rows.clips,), time, device=rows.device)
        if unconditioned_text is None:
            return backbone(x, prompt, text, times, rows)
        conditioned, unconditioned = backbone(x.repeat(2, 1), prompt, text, times, rows).chunk(2)
        return conditioned + guidance * (conditioned - unconditioned)

    return velocity


def path(
    velocity: Velocity, x: Tensor, known: Tensor, noise: Tensor, is_hidden: Tensor, times: Sequence[float]
) -> Iterator[Tensor]:
    """Yield the frames after each Euler step from `x`, which they are at the first of the times."""
    for start, end in itertools.pairwise(times):
        # The prompt's frames stay on their true path, as they are in training.
        x = x + (end - start) * torch.where(is_hidden[:, None], velocity(x, start), known - noise)
        yield x
