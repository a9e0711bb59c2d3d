"""A clip as another training loop gives it to the monitor."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from tts_ds.errors import MonitorError


@dataclass(frozen=True, eq=False)
class Example:
    """One clip. To give it another text, the monitor replaces `tokens` and `text`, and nothing else."""

    # As the model reads them, without padding: a tensor, an array, a list or a string.
    tokens: Any
    # A log mel, as (frames, bins) or (bins, frames), without padding.
    mel: Any = None
    text: str = ""
    # Its source or language. Wrong texts come from its own group, and each group is judged apart.
    group: str = ""
    # Whatever else the loss needs of the audio, such as a speaker.
    payload: Any = None
    # For a clip without a mel: its first codebook, as (frames,) integers.
    codes: Any = None

    def symbols(self) -> tuple[Hashable, ...]:
        return tuple(self.tokens.tolist() if isinstance(self.tokens, Tensor | np.ndarray) else self.tokens)

    def with_text(self, text: str, symbols: Sequence[Any]) -> Self:
        """Its new tokens have the type of its own."""
        own = self.tokens
        if isinstance(own, Tensor):
            return replace(self, text=text, tokens=own.new_tensor(symbols))
        if isinstance(own, np.ndarray):
            return replace(self, text=text, tokens=np.array(symbols, own.dtype))
        return replace(self, text=text, tokens="".join(symbols) if isinstance(own, str) else type(own)(symbols))


def checked(examples: Sequence[Example]) -> list[Example]:
    examples = list(examples)
    for place, example in enumerate(examples):
        if not isinstance(example, Example):
            raise MonitorError(f"Example {place} is a {type(example).__name__}. Wrap it in tts_ds.monitor.Example.")
        if not (symbols := example.symbols()) or not isinstance(symbols[0], int | str | np.integer):
            raise MonitorError(f"The tokens of example {place} are not one sequence. Give a clip's own, not a batch.")
    if len({example.symbols() for example in examples}) < 2:
        raise MonitorError("The examples have fewer than two different texts to swap. Give 32 to 64 validation clips.")
    return examples


def bins_come_first(mels: Sequence[Any]) -> bool:
    """The bins are on the axis that is as long in every mel. If both are, they are on the shorter."""
    first, last = ({mel.shape[axis] for mel in mels} for axis in (-2, -1))
    if len(first) > 1 and len(last) > 1:
        raise MonitorError("The examples' mels differ in both dimensions. Give all as (frames, bins), with equal bins.")
    return len(first) == 1 and (len(last) > 1 or min(first) < min(last))
