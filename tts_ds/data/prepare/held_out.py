"""Choosing the held-out clips, and the texts that a tokenizer learns from.

Each clip draws a ticket from its audio alone, and the lowest tickets win. So the choice does not depend on the
order of the list or the size of the shards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.console import warn
from tts_ds.data.prepare.part import Part
from tts_ds.rng import hashed, key_of

_ONE_IN = 16
_MOST_BY_DEFAULT = 256
_SAMPLED_TEXTS = 50_000


@dataclass(frozen=True)
class Draw:
    # Both sorted.
    held_out_tickets: NDArray[np.uint64]
    text_tickets: NDArray[np.uint64]

    def is_held_out(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        return _within(_tickets(rows), self.held_out_tickets)

    def gives_text(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        return _within(_tickets(rows), self.text_tickets)


def held_out_count(clips: int, wanted: int | None) -> int:
    if wanted is None:
        # Two where the corpus can spare them: a probe swaps texts between clips.
        return min(max(math.ceil(clips / _ONE_IN), 2), _MOST_BY_DEFAULT, clips // 4)
    if wanted >= clips:
        warn(f"--held-out {wanted} would leave none of the {clips} clips to train on. Holding out {clips - 1}.")
    return min(wanted, clips - 1)


def draw(parts: Sequence[Part], held_out: int) -> Draw:
    lowest = np.zeros(0, np.uint64)
    for part in parts:
        lowest = np.sort(np.concatenate([lowest, _tickets(part.rows())]), kind="stable")[: held_out + _SAMPLED_TEXTS]
    return Draw(lowest[:held_out], lowest[held_out:])


def _tickets(rows: NDArray[Any]) -> NDArray[np.uint64]:
    return hashed(key_of("held out"), rows["audio_hash"])


def _within(tickets: NDArray[np.uint64], winners: NDArray[np.uint64]) -> NDArray[np.bool_]:
    if not len(winners):
        return np.zeros(len(tickets), bool)
    return (winners[0] <= tickets) & (tickets <= winners[-1])
