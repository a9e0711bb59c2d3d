"""The fp32 weights, moments and EMA, of which each rank owns a part. No rank ever holds all of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from tts_ds.distributed.world import World
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.engine.internals import MOMENTS, ParameterShard, local_range
from tts_ds.utils.torch_private import foreach_lerp_

# Gives a range of a flattened parameter's fp32 weights, from (name, start, stop).
ReadWeights = Callable[[str, int, int], Tensor]

# A copy's weights start at multiples of this many elements, as an allocator's would. Fast kernels need that.
_ALIGNMENT = 64


class ShardedState:
    """A rank's part of the fp32 weights, the optimizer's moments and the EMA, which is what it saves and loads."""

    def __init__(
        self, world: World, held: Sequence[ParameterShard], replicated: bool, frozen: Mapping[str, int], has_ema: bool
    ) -> None:
        """Take the shards that this rank's optimizers hold, which are the same on all ranks if `replicated`.

        `frozen` has the number of elements of each parameter that does not train.
        """
        self._world = world
        self._held, self.has_ema = held, has_ema
        self._replicated = replicated
        self._trained = [self._local_part(shard) for shard in held] if replicated else list(held)
        self._averages: list[Tensor] = []
        self._masters: list[Tensor] = []
        neighbours = defaultdict(list)
        for shard in self._trained:
            neighbours[shard.tensors["weights"].untyped_storage().data_ptr()].append(shard)
        if has_ema:
            for shards in neighbours.values():
                self._add_average(shards)
        self._frozen = []
        for name, elements in frozen.items():
            local = local_range(world, elements)
            # The parts that train adapt to a frozen part's live weights, so its average must be those too.
            tensors = dict.fromkeys(
                ("weights", "ema") if has_ema else ("weights",), torch.empty(local.stop - local.start)
            )
            self._frozen.append(ParameterShard(name, local.start, tensors))
        self.owned = self._trained + self._frozen

    def start_from(self, read: ReadWeights, checkpoint: Checkpoint | None, with_moments: bool) -> None:
        """Fill in the weights, the EMA and, if asked, the moments.

        The weights are needed too, because in half precision DeepSpeed made its fp32 copy from the rounded ones.
        """
        if checkpoint and with_moments:
            self._read_moments(checkpoint)
        for shard in (*self._held, *self._frozen):
            shard.tensors["weights"].copy_(read(shard.name, shard.start, shard.stop))
        if not self.has_ema:
            return
        for shard in self._trained:
            saved = checkpoint.read("ema", shard.name, shard.start, shard.stop) if checkpoint else None
            shard.tensors["ema"].copy_(shard.tensors["weights"] if saved is None else saved)

    def update_ema(self, decay: float) -> None:
        if self._averages:
            foreach_lerp_(self._averages, self._masters, 1 - decay)

    def gather_into(self, copy: "FlatCopy", kind: str) -> None:
        """Give every rank the whole `weights` or `ema` of the parameters that the given flat copy has room for."""
        copy.flat.zero_()
        for shard in (shard for shard in self.owned if shard.name in copy.tensors):
            values = shard.tensors[kind if self.has_ema else "weights"]
            copy.tensors[shard.name].view(-1)[shard.start : shard.stop] = values
        # Each element has one owner and zeros elsewhere, so the sum is exact whatever the layout.
        self._world.sum_(copy.flat)

    def _read_moments(self, checkpoint: Checkpoint) -> None:
        world, wanted = self._world, [(shard, moment) for shard in self._held for moment in MOMENTS]
        if not self._replicated:
            for shard, moment in wanted:
                shard.tensors[moment].copy_(checkpoint.read(moment, shard.name, shard.start, shard.stop))
            return
        try:
            for shard, moment in wanted:
                fill_share(checkpoint.read_share(moment, shard.name, world.rank, world.size), shard.tensors[moment])
        finally:
            # Also on a rank that could not read: the others wait for it here, and hear of its failure afterwards.
            for shard, moment in wanted:
                add_shares(world, shard.tensors[moment])

    def _add_average(self, shards: Sequence[ParameterShard]) -> None:
        """Allocate one flat EMA for the pieces of one flat tensor, including any padding between them."""
        weights = [shard.tensors["weights"] for shard in shards]
        first = min(piece.storage_offset() for piece in weights)
        last = max(piece.storage_offset() + len(piece) for piece in weights)
        master = weights[0].as_strided((last - first,), (1,), first)
        average = torch.zeros_like(master)
        for shard, piece in zip(shards, weights, strict=True):
            shard.tensors["ema"] = average.narrow(0, piece.storage_offset() - first, len(piece))
        self._masters.append(master)
        self._averages.append(average)

    def _local_part(self, whole: ParameterShard) -> ParameterShard:
        local = local_range(self._world, whole.stop)
        return ParameterShard(whole.name, local.start, {kind: tensor[local] for kind, tensor in whole.tensors.items()})


class FlatCopy:
    """A copy of some parameters in one allocation, so that they can be gathered in place and freed at once."""

    def __init__(self, shapes: Mapping[str, Sequence[int]], room: Tensor) -> None:
        sizes = [math.prod(shape) for shape in shapes.values()]
        rooms = [size + -size % _ALIGNMENT for size in sizes]
        self.flat = room[: sum(rooms)]
        self.tensors = {
            name: slot[:size].view(shapes[name])
            for name, size, slot in zip(shapes, sizes, self.flat.split(rooms), strict=True)
        }

    @staticmethod
    def room_for(shapes: Mapping[str, Sequence[int]]) -> int:
        """Return the number of elements that a copy of parameters of these shapes needs, with its alignment."""
        return sum(size + -size % _ALIGNMENT for size in map(math.prod, shapes.values()))


def fill_share(share: dict[int, Tensor], whole: Tensor) -> None:
    """Write this rank's `Checkpoint.read_share` into a flat fp32 tensor, with zeros elsewhere."""
    whole.zero_()
    for start, values in share.items():
        whole[start : start + len(values)] = values


def add_shares(world: World, whole: Tensor) -> None:
    """Combine all ranks' results of `fill_share` into the whole tensor, in place. Every rank must call this."""
    # Each element has one owner and zeros elsewhere. As integers the sum keeps every bit, a zero's sign too.
    world.sum_(whole.view(torch.int32))
