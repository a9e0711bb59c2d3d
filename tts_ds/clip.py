"""A decoded recording with its text. This module does not import torch, so that the loader's workers can use it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What a model gets unless it declares its `inputs`. It may also ask for "language", "quality" and "features/NAME".
DEFAULT_INPUTS = frozenset({"waveform", "mel", "tokens", "speaker"})
FEATURES = "features/"
MEL = "mel"
# The inputs for which a clip's audio must be read and decoded.
AUDIO_INPUTS = frozenset({"waveform", MEL})


@dataclass(frozen=True)
class Clip:
    """A decoded recording with its text, on the host. Audio and tokens are empty if the model has no use for them."""

    waveform: NDArray[np.float32]
    text: str
    tokens: tuple[int, ...]
    # The audio's path in its corpus.
    source: str = ""
    # The name of the data source that it comes from.
    corpus: str = ""
    speaker: int = 0
    language: str = ""
    # Identifies the clip in its run, and seeds its random numbers.
    key: int = 0
    # Another recording of its speaker, with other words, if the phase asks for one and the corpus has one.
    reference: NDArray[np.float32] | None = None
    # Stored arrays, by name, with time along their first dimension.
    features: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    # The length of a waveform that was not decoded, where the features tell it.
    undecoded_samples: int = 0
    # The tokens of the reference, ready for the clip's own to follow. Empty if it is in another language.
    reference_tokens: tuple[int, ...] = ()
    # The clip's value of data.quality_score. NaN if it has none.
    quality: float = math.nan

    @property
    def samples(self) -> int:
        """The clip's length in samples, also when its audio was not decoded."""
        return len(self.waveform) or self.undecoded_samples
