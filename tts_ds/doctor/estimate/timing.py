"""Adds up an update's time from compute, host, network, loader and storage, as docs/reference/doctor.md explains."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from tts_ds.config.schema import Recipe
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.precision import DTYPES

_FP32 = 4


class Range(NamedTuple):
    """An uncertain figure: its lowest, likely and highest value."""

    low: float
    likely: float
    high: float

    @classmethod
    def around(cls, likely: float, low: float = 0.85, high: float = 1.25) -> Self:
        """Return a range around a figure. The default factors are as far as a measured figure may be off."""
        return cls(low * likely, likely, high * likely)

    def times(self, factor: float) -> "Range":
        return Range(*(factor * value for value in self))

    def dividing(self, amount: float) -> "Range":
        """Return the range of `amount` divided by this figure, such as a time from a speed."""
        return Range(*(amount / value for value in reversed(self)))


NOTHING = Range(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class UpdateTime:
    """The seconds that an update's compute, host, network, loader and storage would each take by themselves."""

    compute: Range
    # The time in which Python queues a GPU's work.
    host: Range
    network: Range
    loader: Range
    storage: Range
    on_gpu: bool

    def parts(self) -> dict[str, float]:
        return {name: part.likely for name, part in vars(self).items() if isinstance(part, Range) and part.likely}

    def bottleneck(self) -> str:
        return max(parts := self.parts(), key=parts.__getitem__)

    def total(self) -> Range:
        """Return the time of the whole update.

        A GPU hides all, half or none of the network's time behind its work, for the low, likely and high figure. A CPU
        does one thing at a time.
        """
        totals = []
        for case, hidden in enumerate((1.0, 0.5, 0.0)):
            work, network = max(self.compute[case], self.host[case]), self.network[case]
            loader = self.loader[case]
            busy = work + network - hidden * min(work, network) if self.on_gpu else work + network + loader
            totals.append(max(busy, loader, self.storage[case]))
        return Range(*totals)


def bytes_sent(recipe: Recipe, hardware: Hardware, trained: int, micro_batches: float) -> float:
    """Return the bytes that an update sends over each link of a ring through all ranks.

    The link that leaves a node is one of those. `trained` is the number of parameters that train.
    """
    zero, precision = DeepSpeedConfig(recipe.train.deepspeed), hardware.precision(recipe.train.precision)
    width = DTYPES[precision].itemsize
    gradient = _FP32 if zero.reduces_in_fp32 else width
    all_reduce, all_gather = 2 * gradient, width
    # Gloo has no reduce-scatter of its own.
    reduce_scatter = gradient if hardware.gpu else all_reduce
    by_stage = {
        0: all_reduce,
        1: (reduce_scatter if zero.reduces_in_place(precision) else all_reduce) + all_gather,
        2: micro_batches * all_reduce + all_gather,
        3: micro_batches * (2 * all_gather + reduce_scatter),
    }
    # Muon sends each sharded update to the rank that works on it, and back.
    muon = 2 * width / hardware.nodes if recipe.optimizer.name == "muon" and zero.stage > 0 else 0
    return trained * (by_stage[zero.stage] + muon) * (1 - 1 / hardware.ranks)
