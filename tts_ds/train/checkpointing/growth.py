"""Fits a checkpoint to a model that a resume has given more tokens, languages or modules."""

from collections.abc import Callable

import torch
from torch import Tensor

from tts_ds.contract import TrainableModel
from tts_ds.runs.checkpoint import BUFFERS_FILE, Checkpoint, persistent_buffers
from tts_ds.train.engine.deferred_init import build_deferred
from tts_ds.train.engine.internals import MOMENTS


class GrownCheckpoint(Checkpoint):
    """A checkpoint that reads as if it had the larger model's shapes.

    New rows and new weights have their initial values, and their optimizer moments are zero.
    """

    def __init__(self, saved: Checkpoint, build: Callable[[], TrainableModel]) -> None:
        super().__init__(saved.path)
        self._saved, self._shapes = saved, saved.state["parameters"]
        shapes = {name: list(weight.shape) for name, weight in build_deferred(build).model.named_parameters()}
        grown = {name: torch.Size(shape) for name, shape in shapes.items() if shape != self._shapes.get(name)}
        sizes = {shape.numel() for shape in grown.values()}
        fresh = build_deferred(build, lambda elements: slice(0, elements if elements in sizes else 0))
        self._initial = {name: fresh.kept[name].view(shape) for name, shape in grown.items()}
        self._buffers = persistent_buffers(fresh.model)
        self.state["parameters"] = shapes

    def read(self, kind: str, name: str, start: int = 0, stop: int | None = None) -> Tensor:
        if name not in self._initial:
            return self._saved.read(kind, name, start, stop)
        initial = torch.zeros_like(self._initial[name]) if kind in MOMENTS else self._initial[name]
        if name in self._shapes:
            initial = overlaid(initial, self._saved.read(kind, name).view(self._shapes[name]))
        return initial.flatten()[start:stop].clone()

    def read_share(self, kind: str, name: str, reader: int, readers: int) -> dict[int, Tensor]:
        if name not in self._initial:
            return self._saved.read_share(kind, name, reader, readers)
        return {} if reader else {0: self.read(kind, name)}

    def tensors(self, file: str) -> dict[str, Tensor]:
        saved = self._saved.tensors(file)
        if file != BUFFERS_FILE:
            return saved
        return {name: overlaid(self._buffers[name], values) for name, values in saved.items()}

    def release(self) -> None:
        self._saved.release()


def overlaid(larger: Tensor, old: Tensor) -> Tensor:
    """Return a copy of the tensor `larger` whose leading entries in every dimension are those of `old`."""
    whole = larger.clone()
    whole[tuple(map(slice, old.shape))] = old
    return whole
