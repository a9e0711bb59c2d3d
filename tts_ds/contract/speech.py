"""The values that pass between a model and synthesis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tts_ds.batch import Draws
from tts_ds.utils import rng


@dataclass(frozen=True, eq=False)
class Prompt:
    """A recording whose voice is to be continued. Prompts compare by identity, so they can be keys of a dict."""

    mel: Tensor  # (frames, n_mels)
    waveform: Tensor  # (samples,)
    tokens: tuple[int, ...]
    # The factor by which the recording was made louder. The speech is turned down by it again.
    gain: float = 1.0
    # The language of each token, as in `Batch.languages`. 0, or an empty tuple, stands for the request's language.
    languages: tuple[int, ...] = ()
    # (frames, channels) the recording as the model's codec encodes it. None if the model predicts a mel.
    encoded: Tensor | None = None
    # The speed at which the model itself spoke it, if it is an earlier passage of the same text.
    speed: float = 1.0

    @property
    def target(self) -> Tensor:
        """The prompt's recording as (frames, channels), in the form that the model predicts: mel or codes."""
        return self.mel if self.encoded is None else self.encoded

    @cached_property
    def without_languages(self) -> "Prompt":
        """The same prompt with no language for its tokens."""
        return replace(self, languages=()) if self.languages else self


@dataclass(frozen=True)
class Request:
    """A tokenized text to speak, with its voice and its seed. The other requests in its batch do not affect it."""

    tokens: tuple[int, ...]
    prompt: Prompt | None = None
    # The language of the text, as in `Batch.languages`.
    language: int = 0
    # A number below `ModelSetup.speakers`.
    speaker: int = 0
    seed: int = 0
    # Each take has other random numbers under the same seed. The passages of a long text are different takes.
    take: int = 0
    # The language of each token, where 0 stands for `language`. Empty if the text has no foreign word.
    token_languages: tuple[int, ...] = ()

    @property
    def vocoder_seed(self) -> int:
        """The seed with which the speech of this request is decoded."""
        return rng.key_of(self.seed, "vocoder", self.take)


def draws_of(requests: Sequence[Request], device: torch.device) -> Draws:
    """Return the random numbers for a batch of texts to speak. Each text's follow from its `seed` and `take`."""
    keys = [rng.key_of(request.seed, "speak") for request in requests]
    return Draws([request.take for request in requests], keys, device)


@dataclass(frozen=True)
class SpeakOptions:
    """The settings that all texts of a batch are spoken with. A value of None takes the family's default."""

    speed: float = 1.0
    steps: int | None = None
    guidance: float | None = None
    # Higher is more varied, and 0 leaves nothing to chance.
    temperature: float | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    # The speaker and the language of all texts in a call of `speak`. `speak_requests` reads each request's instead.
    speaker: int = 0
    language: int = 0
    # A model that speaks until it ends is cut short after this many seconds.
    max_seconds: float = math.inf
    # The quality of recording to imitate, from 0 for the corpus's worst to 1 for its best.
    quality: float | None = None


class Scales(NamedTuple):
    """The settings of an exported model's speech, which are inputs of its graph. Piper's `scales` has this order."""

    temperature: Any
    # A factor on every duration.
    length: Any
    duration_temperature: Any


def or_default(option: float | None, default: float) -> float:
    """Return the option, or the default if the option is unset."""
    return default if option is None else option


@dataclass(frozen=True)
class Speech:
    """The speech of one text: mel frames or a codec's codes, or a waveform from a family that makes its own."""

    # (frames, n_mels) the target of a model that predicts a mel. Giving it sets `target` too.
    mel: Tensor | None = None
    waveform: Tensor | None = None  # (samples,)
    # True if the model had not finished when it reached its limit of length.
    is_cut_short: bool = False
    # (frames, channels) of what the model predicts, which synthesis then decodes.
    target: Tensor | None = None
    # The factor by which the decoded sound must still be sped up, from a model that cannot change its own pace.
    remaining_speed: float = 1.0
    # (tokens + 1,) on the host: the second at which each of the request's tokens starts, and at which the last ends.
    token_times: Tensor | None = None
    # False for the beginning of speech that is still being made.
    is_whole: bool = True

    def __post_init__(self) -> None:
        if self.mel is not None:
            object.__setattr__(self, "target", self.mel)
