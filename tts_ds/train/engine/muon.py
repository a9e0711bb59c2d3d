"""Muon (Jordan et al., 2024), on matrices of which each rank may hold a piece.

Each matrix's update travels to one rank, is made orthogonal there, and travels back. It is scaled to the size of an
AdamW update (Liu et al., 2025), so that one learning rate and one weight decay serve both.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tts_ds.contract import TrainableModel
from tts_ds.distributed.world import World

_NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
_ADAMW_RMS = 0.2


def hidden_matrices(model: TrainableModel, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The rows and columns of those of a part's weights that Muon steps: in its blocks, if it has any."""
    weights = {name: model.get_parameter(name) for name in names}
    in_blocks = {weight for block in model.blocks() for weight in block.parameters()} & set(weights.values())
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    return {
        name: (len(weight), math.prod(weight.shape[1:]))
        for name, weight in weights.items()
        if weight.ndim > 1 and min(weight.shape[:2]) > 1
        if weight not in tables and (weight in in_blocks or not in_blocks)
    }


def orthogonalized(matrices: Tensor) -> Tensor:
    """(count, rows, columns) to the same, with singular values near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Piece(NamedTuple):
    """A range of a flattened matrix, and where it lies in one of the optimizer's tensors."""

    name: str
    master: Tensor
    offset: int
    size: int

    def of(self, like_master: Tensor) -> Tensor:
        return like_master.view(-1)[self.offset : self.offset + self.size]


class MuonGroup:
    """The matrices of one parameter group. Every rank makes and steps its groups in the same order."""

    def __init__(
        self,
        world: World,
        shapes: Mapping[str, tuple[int, int]],
        pieces: Sequence[Piece],
        is_sharded: bool,
        dtype: torch.dtype,
    ) -> None:
        """A matrix's pieces follow each other in the order of the ranks. Updates travel and are worked in `dtype`."""
        self._dtype = dtype
        self._world, self._shapes, self._is_sharded = world, shapes, is_sharded and world.size > 1
        own = {piece.name: piece.size for piece in pieces}
        sizes, rank = (world.gather(own), world.rank) if self._is_sharded else ([own], 0)
        workers = _balanced(shapes, len(sizes))
        self._pieces = sorted(pieces, key=lambda piece: (workers[piece.name], piece.name))
        self._sent = [sum(own[name] for name in own if workers[name] == each) for each in range(len(sizes))]
        taken = [[(name, held[name]) for name in sorted(held) if workers[name] == rank] for held in sizes]
        self._received = [sum(size for _, size in from_one) for from_one in taken]
        self._taken = [piece for from_one in taken for piece in from_one]

    def step(self, state: Mapping[Tensor, dict[str, Tensor]], group: Mapping[str, float], momentum: float) -> None:
        """The momentum in `state` has this update's gradient already."""
        rate = group["lr"]
        flat = torch.empty(sum(self._sent), dtype=self._dtype, device=self._world.device)
        for piece, room in zip(self._pieces, flat.split([piece.size for piece in self._pieces]), strict=True):
            assert piece.master.grad is not None
            room.copy_(piece.of(piece.master.grad).lerp(piece.of(state[piece.master]["exp_avg"]), momentum))
        flat = self._exchanged(flat, self._sent, self._received)
        self._orthogonalize_(flat)
        flat = self._exchanged(flat, self._received, self._sent)
        for piece, update in zip(self._pieces, flat.split([piece.size for piece in self._pieces]), strict=True):
            weights, scale = piece.of(piece.master.detach()), _ADAMW_RMS * math.sqrt(max(self._shapes[piece.name]))
            weights.mul_(1 - rate * group["weight_decay"]).add_(update.to(weights.device), alpha=-rate * scale)

    def _exchanged(self, flat: Tensor, sent: list[int], received: list[int]) -> Tensor:
        return self._world.all_to_all(flat, sent, received) if self._is_sharded else flat

    def _orthogonalize_(self, flat: Tensor) -> None:
        alike: defaultdict[tuple[int, int], defaultdict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        for (name, _), piece in zip(self._taken, flat.split([size for _, size in self._taken]), strict=True):
            alike[self._shapes[name]][name].append(piece)
        for shape, matrices in alike.items():
            pieces = [piece for matrix in matrices.values() for piece in matrix]
            done = orthogonalized(torch.cat(pieces).view(-1, *shape)).flatten()
            torch.split_with_sizes_copy(done, [len(piece) for piece in pieces], out=pieces)


def _balanced(shapes: Mapping[str, tuple[int, int]], ranks: int) -> dict[str, int]:
    """The rank that works on each matrix."""
    costs = {name: math.prod(shape) * min(shape) for name, shape in shapes.items()}
    loads, workers = [0] * ranks, {}
    for name in sorted(costs, key=lambda name: (-costs[name], name)):
        workers[name] = loads.index(min(loads))
        loads[workers[name]] += costs[name]
    return workers
