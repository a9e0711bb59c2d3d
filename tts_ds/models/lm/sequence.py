"""The order in which a clip's control tokens, text and codes are laid out as rows of the lm's backbone.

START  LANGUAGE  text ...  SPEECH  the frames' steps ...

The output at SPEECH predicts the first code, and that at the last step the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.nn.packing import Packing
from tts_ds.transfer import to_device

# Rows of the table of marks. The languages follow NO_LANGUAGE, in the order of `ModelSetup.languages`.
START, SPEECH, NO_LANGUAGE = range(3)
MARKS_A_CLIP = 3


@dataclass(frozen=True)
class Sequences:
    """The positions of a batch's control tokens, text tokens and codes in the backbone's input, found on the host."""

    texts: Sequence[Sequence[int]]
    languages: Sequence[int]
    frames: Sequence[int]
    steps: int
    device: torch.device

    @cached_property
    def packing(self) -> Packing:
        return Packing(torch.from_numpy(self._sizes.sum(1)), self.device)

    @property
    def marks(self) -> Tensor:
        """The ids of each clip's three control tokens (start, language and speech), end to end."""
        return self._on_device(
            [mark for language in self.languages for mark in (START, NO_LANGUAGE + language, SPEECH)]
        )

    @property
    def tokens(self) -> Tensor:
        """The tokens of all texts and one spare, so that the token table is used even if every text is dropped."""
        return self._on_device([*chain(*self.texts), 0])

    def joined(self, marks: Tensor, tokens: Tensor, steps: Tensor) -> Tensor:
        """Interleave the embeddings of control tokens, text and codes into the backbone's (rows, width) input."""
        kinds = np.repeat(np.tile([0, 1, 0, 2], len(self.texts)), self._sizes.ravel())
        source = np.argsort(np.argsort(kinds, kind="stable"))
        return torch.cat([marks, tokens[:-1], steps]).index_select(0, self._on_device(source))

    def before_steps_and_ends(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the backbone's outputs that predict codes, as (frames, steps, width), and those that predict the end.

        The latter are (clips, width).
        """
        ends = np.cumsum(self._sizes.sum(1)) - 1
        rows = [np.arange(end - steps, end) for end, steps in zip(ends, self._sizes[:, 3], strict=True)]
        chosen = hidden.index_select(0, self._on_device(np.concatenate([*rows, ends])))
        steps, last = chosen.split([len(chosen) - len(ends), len(ends)])
        return steps.unflatten(0, (-1, self.steps)), last

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        pairs = zip(self.texts, self.frames, strict=True)
        return np.array([[2, len(text), 1, frames * self.steps] for text, frames in pairs], np.int64)

    def _on_device(self, numbers: Sequence[int] | NDArray[np.integer]) -> Tensor:
        return to_device(torch.from_numpy(np.asarray(numbers, np.int64)), self.device)
