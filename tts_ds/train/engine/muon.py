"""The Muon optimizer (Jordan et al., 2024), for matrices of which each rank may hold only a piece.

Each matrix's update travels to one rank, is made orthogonal there, and travels back. It is scaled to the size of an
AdamW update (Liu et al., 2025), so that one learning rate and one weight decay serve both. torch's Muon takes
only whole matrices, and DeepSpeed's refuses convolution kernels, and reduce-scatter at stage 3.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tts_ds.contract import TrainableModel
from tts_ds.distributed.world import World

_NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
_ADAMW_RMS = 0.2

# AdamW's moments, by the tensor that it steps.
State = Mapping[Tensor, dict[str, Tensor]]


def hidden_matrices(model: TrainableModel, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Return the (rows, columns) of each named weight that Muon steps.

    Those are the matrices and kernels other than embeddings, and only those of `hidden_layers` if it has any.
    """
    weights = {name: model.get_parameter(name) for name in names}
    hidden = {weight for layer in model.hidden_layers() for weight in layer.parameters()} & set(weights.values())
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    return {
        name: (len(weight), math.prod(weight.shape[1:]))
        for name, weight in weights.items()
        if weight.ndim > 1 and min(weight.shape[:2]) > 1
        if weight not in tables and (weight in hidden or not hidden)
    }


def orthogonalized(matrices: Tensor) -> Tensor:
    """Return matrices of shape (count, rows, columns) with their singular values moved close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Piece(NamedTuple):
    """A range of a flattened matrix that Muon steps on this rank, and where it lies in the optimizer's tensors."""

    name: str
    master: Tensor
    offset: int
    size: int

    def of(self, like_master: Tensor) -> Tensor:
        """Return this piece's range of a tensor that is laid out like the fp32 master weights."""
        return like_master.view(-1)[self.offset : self.offset + self.size]


class Muon:
    """Steps the hidden matrices of one optimizer. Every rank steps the same parameter groups in the same order."""

    def __init__(
        self,
        world: World,
        shapes: Mapping[str, tuple[int, int]],
        pieces: Mapping[int, Sequence[Piece]],
        is_sharded: bool,
        dtype: torch.dtype,
    ) -> None:
        """Take this rank's `pieces` of matrices, by parameter group.

        Muon's updates are sent and computed in `dtype`.
        """
        self._world, self._shapes, self._pieces, self._dtype = world, shapes, pieces, dtype
        self._is_sharded = is_sharded and world.size > 1
        local_sizes = {index: {piece.name: piece.size for piece in of_group} for index, of_group in pieces.items()}
        self._sizes_by_rank = world.gather(local_sizes) if self._is_sharded else [local_sizes]
        self._rounds: dict[tuple[int, ...], _Round] = {}

    def step(self, state: State, groups: Sequence[Mapping[str, Any]], momentum: float) -> None:
        """Step the groups, which share their settings. The momentum in `state` has this update's gradient already."""
        indexes = tuple(group["index"] for group in groups)
        # Sharing out all groups at once evens the ranks' work. With nothing to share, it would only take more memory.
        for together in [indexes] if self._is_sharded else [(index,) for index in indexes]:
            if together not in self._rounds:
                self._rounds[together] = self._round(together)
            self._rounds[together].step(state, groups[0], momentum)

    def _round(self, indexes: Sequence[int]) -> "_Round":
        pieces = [piece for index in indexes for piece in self._pieces[index]]
        sizes = [
            {name: size for index in indexes for name, size in of_rank[index].items()}
            for of_rank in self._sizes_by_rank
        ]
        shapes = {name: self._shapes[name] for of_rank in sizes for name in of_rank}
        return _Round(self._world, shapes, pieces, sizes, self._dtype)


class _Round:
    """The matrices whose Muon updates go to the ranks that orthogonalise them in one exchange, and back in another."""

    def __init__(
        self,
        world: World,
        shapes: Mapping[str, tuple[int, int]],
        pieces: Sequence[Piece],
        sizes: Sequence[Mapping[str, int]],
        dtype: torch.dtype,
    ) -> None:
        """Plan the all-to-all of Muon's updates from the `sizes` of each rank's matrix pieces, in rank order."""
        self._world, self._shapes, self._dtype, self._is_sharded = world, shapes, dtype, len(sizes) > 1
        rank = world.rank if self._is_sharded else 0
        workers = balanced_workers(shapes, len(sizes))
        self._pieces = sorted(pieces, key=lambda piece: (workers[piece.name], piece.name))
        self._sent = [0] * len(sizes)
        for piece in pieces:
            self._sent[workers[piece.name]] += piece.size
        taken = [[(name, held[name]) for name in sorted(held) if workers[name] == rank] for held in sizes]
        self._received = [sum(size for _, size in from_one) for from_one in taken]
        self._taken = [piece for from_one in taken for piece in from_one]

    def step(self, state: State, group: Mapping[str, Any], momentum: float) -> None:
        rate = group["lr"]
        flat = torch.empty(sum(self._sent), dtype=self._dtype, device=self._world.device)
        for piece, buffer in zip(self._pieces, flat.split([piece.size for piece in self._pieces]), strict=True):
            assert piece.master.grad is not None
            buffer.copy_(piece.of(piece.master.grad).lerp(piece.of(state[piece.master]["exp_avg"]), momentum))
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


def operations(shape: tuple[int, int]) -> int:
    """Return the floating-point operations that make a matrix of this shape orthogonal."""
    short, long = sorted(shape)
    return _NEWTON_SCHULZ_STEPS * 2 * short**2 * (2 * long + short)


def balanced_workers(shapes: Mapping[str, tuple[int, int]], ranks: int) -> dict[str, int]:
    """Return the rank that orthogonalises each matrix. The costliest goes first, to the rank with the least work."""
    costs = {name: operations(shape) for name, shape in shapes.items()}
    loads, workers = [0] * ranks, {}
    for name in sorted(costs, key=lambda name: (-costs[name], name)):
        workers[name] = loads.index(min(loads))
        loads[workers[name]] += costs[name]
    return workers
