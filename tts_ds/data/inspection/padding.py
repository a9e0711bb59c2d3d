"""The padding that a run would get, from the first updates of its real plan."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.deal import Packer, deal
from tts_ds.data.index import Index
from tts_ds.data.plan import Plan
from tts_ds.data.sources import open_sources
from tts_ds.errors import UserError
from tts_ds.recipe import DataConfig, SourceConfig, TrainConfig

_UPDATES = 4
_RANKS = (1, 8)


def expected_padding(indexes: Sequence[Index]) -> list[dict[str, float]]:
    """The share of micro-batches that is padding at the default keys, for a family that pads, by number of ranks.

    Empty where those keys leave a source nothing to train on.
    """
    data = data_of(indexes)
    try:
        plan = Plan(open_sources(data), data, TrainConfig.seed)
    except UserError:
        return []
    updates = [plan.update(update).milliseconds for update in range(1, _UPDATES + 1)]
    audio = sum(int(lengths.sum()) for lengths in updates)
    return [{"ranks": ranks, "share": 1 - audio / sum(_padded(each, ranks) for each in updates)} for ranks in _RANKS]


def data_of(indexes: Sequence[Index]) -> DataConfig:
    """The default keys, on these folders."""
    return DataConfig(sources={str(number): SourceConfig(index.location) for number, index in enumerate(indexes)})


def _padded(milliseconds: NDArray[np.int64], ranks: int) -> int:
    packer = Packer(TrainConfig.micro_batch_seconds * 1000)
    shares = [milliseconds[places] for places in deal(milliseconds, ranks)]
    passes = max(map(packer.passes, shares))
    return sum(int(share[cut].max()) * len(share[cut]) for share in shares for cut in packer.pack(share, passes))
