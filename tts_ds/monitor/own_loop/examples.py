"""The form in which a user's own training loop gives clips to the monitor."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from tts_ds.errors import MonitorError


@dataclass(frozen=True, eq=False)
class Example:
    """A clip of a user's training loop. To give it a wrong text, the monitor replaces only `tokens` and `text`."""

    # The text as the model reads it, without padding: a tensor, an array, a list or a string.
    tokens: Any
    # A log mel, as (frames, bins) or (bins, frames), without padding.
    mel: Any = None
    text: str = ""
    # The clip's dataset or language. Wrong texts come from the same group, and each group is judged separately.
    group: str = ""
    # Whatever else the loss needs of the audio, such as a speaker.
    payload: Any = None
    # The first codebook as (frames,) integers, for a clip without a mel.
    codes: Any = None

    def symbols(self) -> tuple[Hashable, ...]:
        """Return the tokens as a tuple of plain values."""
        return tuple(self.tokens.tolist() if isinstance(self.tokens, Tensor | np.ndarray) else self.tokens)

    def with_text(self, text: str, symbols: Sequence[Any]) -> Self:
        """Return a copy with another text, whose tokens are of the same type as the present ones."""
        tokens = self.tokens
        if isinstance(tokens, Tensor):
            return replace(self, text=text, tokens=tokens.new_tensor(symbols))
        if isinstance(tokens, np.ndarray):
            return replace(self, text=text, tokens=np.array(symbols, tokens.dtype))
        return replace(self, text=text, tokens="".join(symbols) if isinstance(tokens, str) else type(tokens)(symbols))


def checked(examples: Sequence[Example]) -> list[Example]:
    """Return the examples as a list. Raise MonitorError if they are malformed, or have no texts to swap."""
    examples = list(examples)
    for index, example in enumerate(examples):
        if not isinstance(example, Example):
            raise MonitorError(f"Example {index} is a {type(example).__name__}. Wrap it in tts_ds.monitor.Example.")
        if not (symbols := example.symbols()) or not isinstance(symbols[0], int | str | np.integer):
            raise MonitorError(f"The tokens of example {index} are not one sequence. Give one clip's, not a batch.")
    if len({example.symbols() for example in examples}) < 2:
        raise MonitorError("The examples have fewer than two different texts to swap. Give 32 to 64 validation clips.")
    return examples


def bins_come_first(mels: Sequence[Any]) -> bool:
    """Return whether the mels are laid out as (bins, frames).

    The bins are on the axis that has the same length in every mel. If both axes do, the bins are on the shorter.
    """
    first, last = ({mel.shape[axis] for mel in mels} for axis in (-2, -1))
    if len(first) > 1 and len(last) > 1:
        raise MonitorError("The examples' mels differ in both dimensions. Give all as (frames, bins), with equal bins.")
    return len(first) == 1 and (len(last) > 1 or min(first) < min(last))
