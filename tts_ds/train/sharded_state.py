"""The fp32 weights, moments and EMA, of which each rank owns a part. No rank ever holds all of them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tts_ds.checkpoint import Checkpoint
from tts_ds.distributed import World
from tts_ds.train.zero_layout import MOMENTS, Piece

GATHER_ELEMENTS = 32_000_000


class ShardedState:
    def __init__(self, world: World, held: Sequence[Piece], replicated: bool, frozen: Mapping[str, Tensor]) -> None:
        """`held` is what the optimizers keep here, the same on all ranks if `replicated`. `frozen` is the rest."""
        self._world = world
        self._held = held
        self._trained = [self._own_part(piece) for piece in held] if replicated else list(held)
        for piece in self._trained:
            piece.tensors["ema"] = torch.empty_like(piece.tensors["weights"])
        self.owned = list(self._trained)
        for name, values in frozen.items():
            piece = self._own_part(Piece(name, 0, {"weights": values.flatten()}))
            # The parts that train adapt to a frozen part's live weights, so its average must be those too.
            self.owned.append(
                Piece(name, piece.start, dict.fromkeys(("weights", "ema"), piece.tensors["weights"].clone()))
            )

    def start_from(self, weights: Mapping[str, Tensor], checkpoint: Checkpoint | None, with_moments: bool) -> None:
        """Fill in the state. The weights too: in half precision DeepSpeed made its own from the rounded ones."""
        for piece in self._held:
            piece.tensors["weights"].copy_(weights[piece.name].flatten()[piece.start : piece.stop])
            for moment in MOMENTS if checkpoint and with_moments else ():
                assert checkpoint
                piece.tensors[moment].copy_(checkpoint.read(moment, piece.name, piece.start, piece.stop))
        for piece in self._trained:
            saved = checkpoint.read("ema", piece.name, piece.start, piece.stop) if checkpoint else None
            piece.tensors["ema"].copy_(piece.tensors["weights"] if saved is None else saved)

    def update_ema(self, decay: float) -> None:
        if self._trained:
            averages, weights = ([piece.tensors[kind] for piece in self._trained] for kind in ("ema", "weights"))
            torch._foreach_lerp_(averages, weights, 1 - decay)

    def gather_into(self, model: nn.Module, kind: str) -> None:
        """Give a plain model on every rank the whole `weights` or `ema`."""
        bucket: dict[str, nn.Parameter] = {}
        size = 0
        for name, parameter in model.named_parameters():
            bucket[name], size = parameter, size + parameter.numel()
            if size >= GATHER_ELEMENTS:
                self._gather_bucket(bucket, kind)
                bucket, size = {}, 0
        if bucket:
            self._gather_bucket(bucket, kind)

    def _gather_bucket(self, parameters: Mapping[str, nn.Parameter], kind: str) -> None:
        sizes = [parameter.numel() for parameter in parameters.values()]
        flat = torch.zeros(sum(sizes), device=self._world.device)
        views = dict(zip(parameters, flat.split(sizes), strict=True))
        for piece in self.owned:
            if piece.name in views:
                views[piece.name][piece.start : piece.stop] = piece.tensors[kind]
        # Each element has one owner and zeros elsewhere, so the sum is exact whatever the layout.
        self._world.sum_(flat)
        for name, parameter in parameters.items():
            parameter.detach().copy_(views[name].view(parameter.shape))

    def _own_part(self, whole: Piece) -> Piece:
        start, stop = (whole.stop * rank // self._world.size for rank in (self._world.rank, self._world.rank + 1))
        return Piece(whole.name, start, {kind: tensor[start:stop] for kind, tensor in whole.tensors.items()})
