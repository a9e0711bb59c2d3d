"""The padding that a run would get, from the first updates of its real sampler."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig, SourceConfig, TrainConfig
from tts_ds.data.format.index import Index
from tts_ds.data.sampling.balance import Packer, balance
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.errors import UserError

_UPDATES = 4
_RANKS = (1, 8)


def expected_padding(indexes: Sequence[Index]) -> list[dict[str, float]]:
    """Return the share of a micro-batch that would be padding at the default keys, for 1 and for 8 ranks.

    This holds for a family that pads. The list is empty if those keys leave a source nothing to train on.
    """
    data = data_of(indexes)
    try:
        sampler = GlobalSampler(open_sources(data), data, TrainConfig.seed)
    except UserError:
        return []
    updates = [sampler.update(update).milliseconds for update in range(1, _UPDATES + 1)]
    audio = sum(int(lengths.sum()) for lengths in updates)
    return [
        {"ranks": ranks, "share": 1 - audio / sum(_padded(lengths, ranks) for lengths in updates)} for ranks in _RANKS
    ]


def data_of(indexes: Sequence[Index]) -> DataConfig:
    """Return the default `data` keys, with these folders as the sources."""
    return DataConfig(sources={str(number): SourceConfig(index.location) for number, index in enumerate(indexes)})


def _padded(milliseconds: NDArray[np.int64], ranks: int) -> int:
    """Return the milliseconds that an update's clips take up in their micro-batches, padding included."""
    packer = Packer(TrainConfig.micro_batch_seconds * 1000)
    shares = [milliseconds[positions] for positions in balance(milliseconds, ranks)]
    passes = max(map(packer.count, shares))
    return sum(int(share[cut].max()) * len(share[cut]) for share in shares for cut in packer.pack(share, passes))
