"""The facts that a model gets from its run before it is built: its vocabulary, its mels and what it predicts."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import torch

from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch
from tts_ds.clip import FEATURES, MEL
from tts_ds.features import Features, target_input

# A function that makes a batch of clips. It takes the other arguments of `Batch` by name.
Collate = Callable[..., Batch]


@dataclass(frozen=True)
class Target:
    """The frames that a model predicts: a mel, which a vocoder decodes, or stored features, which their codec does."""

    # The model's input that holds these frames: "mel" or "features/NAME".
    input: str
    # The number of mel bins, or of codebooks.
    channels: int
    # Frames per second.
    frame_rate: float
    # The description of the stored features, which names their codec. None for a mel.
    features: Features | None = None

    @property
    def is_mel(self) -> bool:
        return self.features is None

    @property
    def stored_name(self) -> str:
        """The key in `Clip.features` of the stored frames that the model predicts, if those are not a mel."""
        return self.input.removeprefix(FEATURES)


@dataclass(frozen=True)
class ModelSetup:
    """The sizes and settings that a model takes from its run and its data, and not from the keys under `model.`."""

    vocabulary_size: int
    mel: MelSettings
    speakers: int = 1
    # The name of each speaker, in the order of their numbers, for a family that `numbers_speakers`.
    speaker_names: tuple[str, ...] = ()
    # The language tags that `Batch.languages` numbers from 1, for a model whose inputs have "language". 0 is any other.
    languages: tuple[str, ...] = ()
    # The description of each of the stored features that the model reads, by name.
    features: dict[str, Features] = field(default_factory=dict)
    # The settings of a network from another library that the model is built on, in a form that the model chooses.
    architecture: str = ""
    # The input that the model predicts: "mel" or "features/NAME". Empty until `with_target` has chosen it.
    predicts: str = ""
    # The deciles of data.quality_score, for a model whose inputs have "quality". Empty if it is told none.
    quality_scale: tuple[float, ...] = ()

    @property
    def target(self) -> Target:
        """The description of what the model predicts."""
        if not self.predicts.startswith(FEATURES):
            return Target(MEL, self.mel.n_mels, self.mel.frame_rate)
        features = self.features[self.predicts.removeprefix(FEATURES)]
        return Target(self.predicts, features.channels, features.frame_rate, features)

    def with_target(self, inputs: Set[str]) -> Self:
        """Return this setup with the frames to predict, mel or stored features, taken from `inputs` if unset."""
        return self if self.predicts else replace(self, predicts=target_input(inputs, self.features))


def collator(setup: ModelSetup, inputs: Set[str], device: torch.device) -> Collate:
    """Return a function that pads clips into a batch on `device`, with only the given inputs."""
    mel, target = MelSpectrogram(setup.mel), setup.with_target(inputs).predicts
    return partial(Batch, mel=mel, device=device, inputs=inputs, languages=setup.languages, target=target)
