"""The loader for a GPU, which also pads each micro-batch into pinned memory while earlier updates train."""

import socket
from dataclasses import dataclass, field, replace

import torch

from tts_ds.batch import empty_on_host, padded_waveforms
from tts_ds.data.loading.loader import Loader
from tts_ds.data.loading.local_batch import LocalBatch, receive_batch


@dataclass(frozen=True)
class PinningLoader(Loader):
    """A loader whose batches come with their audio already padded in pinned memory."""

    device: torch.device = field(kw_only=True)

    def batch(self, update: int) -> LocalBatch:
        batch = super().batch(update)
        with self._on_local_gpu():
            waveforms = {
                index: padded_waveforms(clips, self.device) for index, clips in enumerate(batch.micro_batches) if clips
            }
        return replace(batch, waveforms=waveforms)

    def _receive(self, link: socket.socket) -> LocalBatch:
        with self._on_local_gpu():
            batch, waveforms = receive_batch(link, lambda shape: empty_on_host(shape, torch.float32, self.device))
        return replace(batch, waveforms=waveforms)

    def _on_local_gpu(self) -> torch.cuda.device:
        """Return a context that selects this rank's GPU. A new thread would pin through GPU 0, and use its memory."""
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)


def loader_for(loader: Loader, with_references: bool, device: torch.device) -> Loader:
    """Return the loader for one phase on this device: with reference clips if asked, and pinning on a GPU."""
    loader = replace(loader, with_references=with_references)
    return PinningLoader(**vars(loader), device=device) if device.type == "cuda" else loader
