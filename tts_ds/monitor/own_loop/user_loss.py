"""Checking the loss function of a user's own training loop, and calling it with right and wrong texts."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from tts_ds.errors import MonitorError
from tts_ds.monitor.negatives import Negative, Transcript
from tts_ds.monitor.own_loop.examples import Example
from tts_ds.monitor.probes import Pair
from tts_ds.monitor.results import NOISE_LEVELS

# Takes examples, the noise level and a seed. Returns one loss for each example.
LossFn = Callable[[list[Example], float, int], Tensor]
# Some GPU kernels add in no fixed order.
_ROUNDING = 1e-4


class UserLoss:
    """A user's loss function, with the examples that it is called on."""

    def __init__(self, examples: list[Example], loss_fn: LossFn, batch_size: int) -> None:
        if batch_size < 1:
            raise MonitorError(f"batch_size is {batch_size}, and must be 1 or more.")
        self._examples, self._loss_fn = examples, loss_fn
        self.batches = [range(len(examples))[first:][:batch_size] for first in range(0, len(examples), batch_size)]
        self.transcripts = [
            Transcript(key, example.text, example.symbols(), "", example.group, "")
            for key, example in enumerate(examples)
        ]

    def check(self) -> None:
        """Raise MonitorError if the user's loss function is not repeatable, or ignores its examples."""
        self.check_repeatable()
        size, first = len(self.batches[0]), self._examples[0]
        other = next(example for example in self._examples if example.symbols() != first.symbols())
        in_order = self._losses([first, other][:size], NOISE_LEVELS[0], 0)
        swapped = self._losses([other, first][:size], NOISE_LEVELS[0], 0)
        if torch.equal(in_order, swapped) or (size > 1 and in_order[0] == in_order[1] and swapped[0] == swapped[1]):
            raise MonitorError(
                "loss_fn ignores its examples: different clips get the same loss. Compute each clip's own loss from "
                "the examples that it is given. If the model's output starts at zero, make the monitor after a step."
            )

    def check_repeatable(self) -> None:
        """Raise MonitorError if the same examples and seed give different losses.

        Every measurement by the monitor checks this again, because dropout has no effect on a new model whose blocks
        start at zero.
        """
        examples = [self._examples[key] for key in self.batches[0]]
        first, second = (self._losses(examples, NOISE_LEVELS[0], 0) for _ in range(2))
        if not torch.allclose(first, second, rtol=_ROUNDING, atol=0, equal_nan=True):
            raise MonitorError(
                "loss_fn is not repeatable: the same examples and seed gave two losses. Call model.eval() in it, "
                "and draw all its noise, times and masks from `seed`. The monitor restores the mode and random state."
            )

    def fits(self, batches: Sequence[range], negatives: Mapping[int, Negative], noise: float) -> dict[int, Pair]:
        """Return each example's loss with its right and its wrong text, by key. Both always get the same seed."""
        found: dict[int, Pair] = {}
        for keys in batches:
            right = [self._examples[key] for key in keys]
            wrong = [example.with_text(*negatives[key]) for key, example in zip(keys, right, strict=True)]
            losses = (self._losses(examples, noise, keys[0]).tolist() for examples in (right, wrong))
            found |= zip(keys, zip(*losses, strict=True), strict=True)
        return found

    def _losses(self, examples: list[Example], noise: float, seed: int) -> Tensor:
        """Call the user's function, and check that it returned one loss for each example."""
        found = self._loss_fn(list(examples), noise, seed)
        try:
            losses = torch.as_tensor(found).detach().cpu().double()
        except (TypeError, ValueError, RuntimeError):
            raise MonitorError(f"loss_fn returned a {type(found).__name__}. Return a tensor of losses alone.") from None
        if losses.shape != (len(examples),):
            what = "one number for the batch" if losses.numel() == 1 else f"the shape {tuple(losses.shape)}"
            raise MonitorError(
                f"loss_fn returned {what}, for {len(examples)} examples. Return one loss for each example: use "
                'reduction="none", and take the mean over that clip\'s own frames.'
            )
        return losses
