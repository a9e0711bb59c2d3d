"""Watching the text embedding of a model in a user's own training loop."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from tts_ds.errors import MonitorError
from tts_ds.monitor import statistics
from tts_ds.monitor.results import EmbeddingResult

# This many backward passes are watched after each probe, enough to see a text that is dropped from half of all batches.
_BACKWARD_PASSES = 16


class EmbeddingWatch:
    """Measures the gradient and the drift of the first nn.Embedding in a module."""

    def __init__(self, module: nn.Module) -> None:
        inside = module.modules() if isinstance(module, nn.Module) else ()
        if (table := next((child for child in inside if isinstance(child, nn.Embedding)), None)) is None:
            raise MonitorError("embedding holds no torch.nn.Embedding. Give the table of text tokens, or leave it out.")
        self._table, self._passes = table, 0
        self._squares: Tensor | None = None
        self.initial = self._last = self._rows()
        if table.weight.requires_grad:
            table.weight.register_hook(self._add)

    def _rows(self) -> Tensor:
        return self._table.weight.detach()[: statistics.WATCHED_ROWS].to("cpu", torch.float32, copy=True)

    def _add(self, gradient: Tensor) -> None:
        """Add up the squared gradient of each row. Autograd calls this in every backward pass."""
        if self._passes < _BACKWARD_PASSES:
            squares = torch.linalg.vector_norm(gradient.detach().to_dense(), dim=1, dtype=torch.float32).square()
            # A pass that overflows under a loss scale is skipped by its optimizer.
            self._squares = squares.nan_to_num(0, 0) + (0 if self._squares is None else self._squares)
            self._passes += 1

    def read(self) -> EmbeddingResult:
        """Return the measurements since the last call, and start afresh."""
        rows, squares = self._rows(), self._squares
        gradient = 0.0 if squares is None else statistics.gradient_norm(squares / self._passes)
        # Wrappers that flatten parameters train a table without calling its hook.
        is_unseen = squares is None and not torch.equal(rows, self._last)
        self._last, self._squares, self._passes = rows, None, 0
        result = statistics.embedding_result(rows, self.initial, gradient, unknown_share=0)
        return replace(result, is_frozen=is_unseen or not self._table.weight.requires_grad)
