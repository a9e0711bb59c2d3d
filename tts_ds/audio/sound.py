"""Mono samples together with their sample rate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_ds.audio.decode import resample


class Sound(NamedTuple):
    """Mono float32 samples and their sample rate."""

    samples: NDArray[np.float32]
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def at(self, rate: int) -> NDArray[np.float32]:
        """Return the samples resampled to another rate."""
        return resample(self.samples, self.rate, rate)
