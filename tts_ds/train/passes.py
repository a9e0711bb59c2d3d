"""Computes each optimizer's losses on one batch, as training, validation and `doctor` all do."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tts_ds.batch import Batch
from tts_ds.contract import Output, Phase, Step, TrainableModel

# This name seeds the validation clips' noise and masks, which are therefore the same at every measurement.
_VALIDATION_DRAWS = "held out"


class LossSums(NamedTuple):
    """The loss of one batch before it is divided, so that batches from any number of ranks can be combined."""

    # The unit and the weighted sum of each term.
    terms: list[tuple[str, float]]
    # How many of each unit the batch holds.
    units: dict[str, float]


def run_parts(model: TrainableModel, batch: Batch, step: Step) -> Iterator[tuple[str, Callable[[], Output]]]:
    """Yield the name of each optimizer of the training phase, with a function that computes its losses.

    Call each function before taking the next, as each gets the tensors that those before it have handed over.
    """
    handover: dict[str, Tensor] = {}

    def forward(part: str) -> Output:
        output = model.losses(part, batch, step, dict(handover))
        handover.update({name: tensor.detach() for name, tensor in output.handover.items()})
        return output

    for part in step.phase.parts:
        yield part, partial(forward, part)


@torch.no_grad()
def validation_sums(model: TrainableModel, batch: Batch, update: int, phase: Phase, seed: int) -> LossSums:
    """Return the first optimizer's loss, such as the generator's, on a batch of validation clips at this update."""
    step = Step(update, phase, batch.draws(seed, _VALIDATION_DRAWS))
    losses = model.losses(phase.parts[0], batch, step, {}).losses.values()
    terms = [(loss.unit, loss.weight * float(loss.per_clip.sum())) for loss in losses]
    return LossSums(terms, dict(model.units(batch, step)))


def validation_loss(batches: Sequence[LossSums]) -> float:
    """Return the loss of these batches together. Each term is divided by its unit's total in all of them."""
    totals: defaultdict[str, float] = defaultdict(float)
    for sums in batches:
        for unit, count in sums.units.items():
            totals[unit] += count
    return sum(value / (totals[unit] or 1) for sums in batches for unit, value in sums.terms)
