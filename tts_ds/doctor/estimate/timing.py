"""The time of an update, from what its parts take. docs/reference/doctor.md explains the arithmetic."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from tts_ds.config.schema import Recipe
from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.precision import DTYPES

_FP32 = 4


class Range(NamedTuple):
    low: float
    likely: float
    high: float

    @classmethod
    def around(cls, likely: float, low: float = 0.85, high: float = 1.25) -> Self:
        """By default, as far as a measured figure may be off."""
        return cls(low * likely, likely, high * likely)

    def times(self, factor: float) -> "Range":
        return Range(*(factor * value for value in self))

    def dividing(self, amount: float) -> "Range":
        return Range(*(amount / value for value in reversed(self)))


NOTHING = Range(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class UpdateTime:
    """Seconds of an update, were each part alone."""

    compute: Range
    # Python queueing a GPU's work.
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
        """A GPU hides from all to none of the network's time behind its work. A CPU does one thing at a time."""
        totals = []
        for case, hidden in enumerate((1.0, 0.5, 0.0)):
            work, network = max(self.compute[case], self.host[case]), self.network[case]
            loader = self.loader[case]
            busy = work + network - hidden * min(work, network) if self.on_gpu else work + network + loader
            totals.append(max(busy, loader, self.storage[case]))
        return Range(*totals)


def bytes_sent(recipe: Recipe, hardware: Hardware, trained: int, micro_batches: float) -> float:
    """In an update, over each link of a ring through all ranks: also the one that leaves a node."""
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
    muon = 2 * width / hardware.nodes * (recipe.optimizer.name == "muon" and zero.stage > 0)
    return trained * (by_stage[zero.stage] + muon) * (1 - 1 / hardware.ranks)
