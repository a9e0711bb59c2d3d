"""The model contract: all that the trainer, the monitor and synthesis know about a model.

The trainer needs a `TrainableModel`, the monitor a `TextProbed` one, and synthesis one that `Synthesizes`. A `Family`
is all three.

A model keeps four rules, which tests/models/test_conformance.py checks:

- A clip's loss is the same alone or in any batch.
- All randomness comes from the `Draws` passed in.
- Within a phase, every batch runs the same modules in the same order. Conditions are dropped by masks,
  never by branches, because a rank that skips a module hangs ZeRO.
- A parameter is used only inside the `forward` of the module that owns it, where ZeRO-3 has gathered it.

Fine-tuning adds tokens at the end of every weight whose size follows the vocabulary's. So rows that a family keeps
for itself, such as a blank, come before those of the tokens.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch, Draws
from tts_ds.clip import DEFAULT_INPUTS, Clip
from tts_ds.features import Features
from tts_ds.frozen import Frozen

GENERATOR = "generator"
# Clips to a batch. It takes the other arguments of `Batch` by name.
Collate = Callable[..., Batch]


@dataclass(frozen=True)
class ModelSetup:
    """What a model takes from its run instead of its own keys."""

    vocabulary_size: int
    mel: MelSettings
    speakers: int = 1
    # By number, for a family that `numbers_speakers`.
    speaker_names: tuple[str, ...] = ()
    # For a model whose inputs have "language": the tags that `Batch.languages` numbers from 1. 0 is any other.
    languages: tuple[str, ...] = ()
    # The kind of each of the stored features that it reads, by name.
    features: dict[str, Features] = field(default_factory=dict)
    # For a model on a network from elsewhere: that network's settings, in a form of the model's own.
    architecture: str = ""


class LazyWeights(Mapping[str, Tensor]):
    """Weights that are read as they are asked for, so that they need never all be in memory."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], Tensor]) -> None:
        self.shapes, self._read = shapes, read

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


@dataclass(frozen=True)
class Phase:
    """A stretch of the run. Its optimizers and their schedule start afresh."""

    name: str
    first_update: int = 1
    # The parts that train, in the order in which their losses are computed. The others are frozen.
    parts: tuple[str, ...] = (GENERATOR,)
    # Submodules of those parts that stay frozen, by dotted name.
    frozen: tuple[str, ...] = ()
    uses_text: bool = True
    # False while modules that `speak` needs are yet to be trained. Such a phase is not evaluated.
    speaks: bool = True
    # Whether each clip comes with `Clip.reference`, which doubles the reading.
    uses_references: bool = False
    # Multiplies optimizer.learning_rate.
    learning_rate_factor: float = 1.0


def phases_by_share(updates: int, shares: Sequence[tuple[Phase, float]]) -> list[Phase]:
    """The phases one after another, each for its share of the run. One without a share is left out."""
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
    """Where in the run a batch is."""

    update: int
    phase: Phase
    draws: Draws


@dataclass(frozen=True)
class Loss:
    """A term of the loss. The trainer divides it by its unit's total in the whole update."""

    per_clip: Tensor  # (clips,) float32 sums, not means
    unit: str  # a key of `TrainableModel.units`
    weight: float = 1.0


@dataclass(frozen=True)
class Output:
    """The result of one part's pass over one batch."""

    losses: Mapping[str, Loss]
    # For the parts that follow in the phase, such as a waveform for a discriminator. It arrives detached.
    handover: Mapping[str, Tensor] = field(default_factory=dict)
    # Summed over the whole update and given to the model's `advance` and `metrics`.
    sums: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Alignment:
    """Where a model finds each token in the audio, and how long it would have made it."""

    durations: Tensor  # (clips, tokens) frames that the search gave to each token; zero in the padding
    predicted: Tensor  # (clips, tokens) frames predicted from the text alone; zero in the padding
    log_likelihood: Tensor  # (clips, tokens, frames) how well each token explains each frame
    error: Tensor  # (clips,) the mean mismatch between the frames and their tokens, above zero

    def tokens(self, place: int) -> int:
        """How many of them a clip has. An aligner may cut the text in its own way."""
        return max(1, int(self.predicted[place].count_nonzero()))


@dataclass(frozen=True)
class Infill:
    """What a model that learns by filling in audio predicts for a clip."""

    prediction: Tensor  # (clips, frames, channels)
    is_hidden: Tensor  # (clips, frames) bool, true where the model is not meant to see the audio


@dataclass(frozen=True)
class Prompt:
    """A recording whose voice is to be continued."""

    mel: Tensor  # (frames, n_mels)
    waveform: Tensor  # (samples,)
    tokens: tuple[int, ...]
    # How much louder it was made than the recording. The speech is turned down again.
    gain: float = 1.0
    # The language of each token, as in `Batch.languages`. Where it is 0, or all are left out, it is that of the speech.
    languages: tuple[int, ...] = ()


@dataclass(frozen=True)
class SpeakOptions:
    """Unset values take the family's defaults."""

    speed: float = 1.0
    steps: int | None = None
    guidance: float | None = None
    # Higher is more varied, and 0 leaves nothing to chance.
    temperature: float | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    # A number below `ModelSetup.speakers`.
    speaker: int = 0
    # As in `Batch.languages`.
    language: int = 0
    # A model that speaks until it ends is cut short here.
    max_seconds: float = math.inf
    # For each text, the language of each token, where 0 stands for `language`. Empty if no text has a foreign word.
    token_languages: tuple[tuple[int, ...], ...] = ()


def or_default(option: float | None, default: float) -> float:
    return default if option is None else option


@dataclass(frozen=True)
class Speech:
    """A mel for a vocoder, or a waveform from a family that has its own decoder."""

    mel: Tensor | None = None  # (frames, n_mels)
    waveform: Tensor | None = None  # (samples,)
    # True if the model had not finished when it reached its limit of length.
    is_cut_short: bool = False


class TrainableModel(nn.Module, ABC):
    """What the trainer needs. In half precision its parameters are cast, and its buffers and batches are not."""

    # The frozen dataclass of the keys under `model.`.
    Config: ClassVar[type]
    # What it reads of a batch, if not clip.DEFAULT_INPUTS. Nothing else is decoded, tokenized or computed.
    inputs: ClassVar[Set[str]]
    # Whether the model strips a batch's padding, so that clips of unlike lengths cost it nothing.
    packs_clips: ClassVar[bool] = False
    # Whether much of its work is on a segment of each clip, whatever its length. Ranks then get equally many clips.
    trains_on_segments: ClassVar[bool] = False
    # Whether it has weights for each of `ModelSetup.speakers`, which ties it to the numbering of its shards.
    numbers_speakers: ClassVar[bool] = False
    # Keys under `model.` that a fine-tuning run takes in place of its source's or a shipped recipe's.
    keys_after_pretraining: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, config: Any, setup: ModelSetup) -> None:
        super().__init__()
        self.config = config
        self.setup = setup

    @classmethod
    def own_tokenizer(cls, config: Any) -> bytes | None:
        """A stored tokenizer for a new run, in place of one that is trained on its corpus."""
        return None

    @classmethod
    def completed_setup(cls, config: Any, setup: ModelSetup) -> ModelSetup:
        """Asked once, as a run begins, which then keeps the result. It may take fewer channels of its features."""
        return setup

    @classmethod
    def attention_seconds(cls, config: Any, setup: ModelSetup) -> float | None:
        """The length at which a clip's attention costs as much as all else. Ranks are balanced by it."""
        return None

    @classmethod
    def check_longest(cls, config: Any, setup: ModelSetup, clips: Iterable[Clip]) -> None:
        """Raise a UserError if it cannot take the corpus's longest clips. They are read only if it asks for them."""
        return

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, Any]:
        """Keys under `model.` to replace a source's, such as aids for an untrained model. None changes a shape.

        `knows_text` is false if the source lacks weights, trained or at all, or much of the corpus's alphabet.
        """
        return {}

    @classmethod
    def resuming_keys(cls, before: Any, now: Any, update: int) -> Mapping[str, Any]:
        """Keys under `model.` that a resume after `update` may change, with their values. They may add weights."""
        return {}

    def fetch(self) -> None:
        """Load whatever training needs besides its weights. It is called as a run starts, so that it fails early."""
        for frozen in Frozen.within(self).values():
            frozen.module()

    def pretrained_weights(self, symbols: Sequence[str]) -> Mapping[str, Tensor]:
        """Values, by name, for some parameters and buffers of a new run. `symbols` is what each token stands for."""
        return {}

    def taken_from(self, source: LazyWeights, config: Any) -> LazyWeights:
        """The weights of a fine-tuning's source, which has the keys `config`, under this model's names."""
        return source

    def parts(self) -> Mapping[str, Sequence[str]]:
        """The names of the child modules that each optimizer trains."""
        return {GENERATOR: [name for name, _ in self.named_children()]}

    def phases(self, updates: int) -> Sequence[Phase]:
        """The phases of a run of this many updates, in order."""
        return [Phase("main")]

    def blocks(self) -> Sequence[nn.Module]:
        """The repeated layers that do most of the work. The trainer may compile, rerun or gather them one by one."""
        return ()

    def half_precision_modules(self) -> Sequence[nn.Module]:
        """Return the modules that may run in bf16 outside training, while the rest of the model stays in fp32.

        They must take fp32 inputs. Leave out whatever decides durations or makes samples.
        """
        return ()

    def flops(self, batch: Batch, step: Step) -> float | None:
        """The useful floating-point operations of the batch's forward and backward passes, from lengths alone."""
        return None

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        """How many of each unit the batch holds. It is asked before any pass, and must not run the model."""
        return {"clips": len(batch), "frames": int(batch.frame_lengths.sum()), "tokens": int(batch.token_lengths.sum())}

    @abstractmethod
    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        """The losses that train `part`. It may call the other parts' modules, which get no gradient from it."""

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        """Update buffers that depend on the whole batch, once an update, from the totals of `Output.sums`."""

    def metrics(self, sums: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Scalars of its own for the update's line of metrics. It is asked after `advance`."""
        return {}


class TextProbed(ABC):
    """What the monitor and `audit` need, to tell whether a model uses its text."""

    @abstractmethod
    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        """(clips,) the decoder's mean loss on each clip given its text, with no audio prompt.

        `noise` runs from 0 (the target is in plain view) to 1 (only the text can help).
        """

    @abstractmethod
    def text_embedding(self) -> nn.Embedding:
        """The table through which tokens enter the model."""

    def align(self, batch: Batch) -> Alignment | None:
        """The model's own alignment, if it has an aligner."""
        return None

    def speaks_by_alignment(self) -> bool:
        """Whether it speaks with the durations that `align` predicts. If so, the monitor judges them."""
        return True

    def aided_after(self) -> int:
        """The update after which it was given help with its text, if that was in mid-run. Patience starts again."""
        return 0

    def infill(self, batch: Batch, draws: Draws, mel: Tensor) -> Infill | None:
        """For a family that is prompted with part of its target: the training-time prediction from pure noise.

        The audio comes from `mel`, which is shaped like `batch.mel`, and all else from `batch`. The monitor alters
        the hidden frames of `mel` to see whether they leak.
        """
        return None


class Synthesizes(ABC):
    """What `synth`, `eval` and the monitor's samples need."""

    # Whether `speak` gives waveforms, and so needs no vocoder.
    makes_waveforms: ClassVar[bool] = False
    # Whether it speaks as fast as its prompt.
    keeps_prompts_pace: ClassVar[bool] = False
    # Whether `speak` uses the words of its prompt.
    reads_prompts_text: ClassVar[bool] = True

    def takes_prompts(self) -> bool:
        """Whether `speak` can take its voice from a recording. If not, it is never given one."""
        return not getattr(self, "numbers_speakers", False)

    def through_codec(self, waveform: Tensor) -> Tensor:
        """The best that a model which `makes_waveforms` could make of a recording."""
        return waveform

    def waveform_of(self, features: Mapping[str, NDArray[Any]]) -> Tensor:
        """For a model that reads codes and no audio: what a clip's codes sound like."""
        raise NotImplementedError(f"{type(self).__name__} reads no audio, and has no `waveform_of`")

    @abstractmethod
    def speak(
        self, texts: Sequence[Sequence[int]], prompt: Prompt | None, draws: Draws, options: SpeakOptions
    ) -> list[Speech]:
        """Speech for each tokenized text, without the prompt's own audio."""


class Family(TrainableModel, TextProbed, Synthesizes):
    """A text-to-speech model."""


def inputs_of(model: type[TrainableModel]) -> frozenset[str]:
    return frozenset(getattr(model, "inputs", DEFAULT_INPUTS))


def collator(setup: ModelSetup, inputs: Set[str], device: torch.device) -> Collate:
    return partial(Batch, mel=MelSpectrogram(setup.mel), device=device, inputs=inputs, languages=setup.languages)
