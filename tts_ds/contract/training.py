"""The values that pass between a model and the trainer or the monitor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from tts_ds.batch import Draws

# The name of the part that a model has unless it declares others.
GENERATOR = "generator"


@dataclass(frozen=True)
class Phase:
    """A stretch of a run in which the same modules train. The optimizers and their schedule start afresh in each."""

    name: str
    first_update: int = 1
    # The parts that train, in the order in which their losses are computed. The others are frozen.
    parts: tuple[str, ...] = (GENERATOR,)
    # Submodules of those parts that stay frozen, by dotted name.
    frozen: tuple[str, ...] = ()
    # False if the losses do not depend on the text. The monitor does not judge such a phase.
    uses_text: bool = True
    # False while modules that `speak` needs are yet to be trained. Such a phase is not evaluated.
    speaks: bool = True
    # True if each clip comes with `Clip.reference`, which doubles the reading.
    uses_references: bool = False
    # Multiplies optimizer.learning_rate.
    learning_rate_factor: float = 1.0


def phases_by_share(updates: int, shares: Sequence[tuple[Phase, float]]) -> list[Phase]:
    """Return the phases one after another, each lasting its share of the run. A phase with no share is left out."""
    phases: list[Phase] = []
    before = 0.0
    for phase, share in shares:
        if share > 0:
            earliest = phases[-1].first_update + 1 if phases else 1
            phases.append(replace(phase, first_update=max(earliest, round(before * updates) + 1)))
            before += share
    return phases


@dataclass(frozen=True)
class Step:
    """The update and the training phase that a batch belongs to, and the random numbers of its clips."""

    update: int
    phase: Phase
    draws: Draws


@dataclass(frozen=True)
class Loss:
    """A term of the loss, summed for each clip.

    The trainer divides it by the update's total of its `unit`, like frames.
    """

    per_clip: Tensor  # (clips,) float32 sums, not means
    unit: str  # a key of `TrainableModel.units`
    weight: float = 1.0


@dataclass(frozen=True)
class Output:
    """The losses of one optimizer's modules on one batch, with any tensors to hand on to the next optimizer's."""

    losses: Mapping[str, Loss]
    # Tensors for the parts that follow in the phase, such as a waveform for a discriminator. They arrive detached.
    handover: Mapping[str, Tensor] = field(default_factory=dict)
    # Tensors that are summed over the whole update, and given to the model's `advance` and `metrics`.
    sums: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Alignment:
    """The frames in which a model finds each token of a batch, and the durations that it would have predicted."""

    durations: Tensor  # (clips, tokens) frames that the search gave to each token; zero in the padding
    predicted: Tensor  # (clips, tokens) frames predicted from the text alone; zero in the padding
    log_likelihood: Tensor  # (clips, tokens, frames) how well each token explains each frame
    error: Tensor  # (clips,) the mean mismatch between the frames and their tokens, above zero

    def tokens(self, index: int) -> int:
        """Return the number of aligned tokens in one clip. An aligner may cut the text differently from the batch."""
        return max(1, int(self.predicted[index].count_nonzero()))


@dataclass(frozen=True)
class Infill:
    """The prediction of a model that learns by filling in hidden audio, and the frames that were hidden from it."""

    prediction: Tensor  # (clips, frames, channels)
    is_hidden: Tensor  # (clips, frames) bool, true where the model is not meant to see the audio


@dataclass(frozen=True)
class TextAid:
    """When a model's extra losses for aligning text with audio were turned on, or advice on how to turn them on."""

    # The update after which the aid was turned on, if that was in mid-run. The monitor's patience starts again there.
    started_after: int = 0
    # A sentence that tells the user how to turn the aid on, if it is off. The monitor adds it to its advice.
    advice: str = ""
